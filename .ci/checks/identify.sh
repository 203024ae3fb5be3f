# A fit to a real log, against SciPy's.
python3 tests/bench/identify.py --check
