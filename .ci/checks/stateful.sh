# Random stateful policies in every back end, against the outside reader.
python tests/judges/stateful_backends.py
