# Plants in Python, against Gymnasium itself, and plants that misbehave.
python3 -m unittest discover --start-directory tests/python_plants
