# `evolve --cluster` on a Dask cluster on 127.0.0.1, against a local run.
python3 -m unittest discover --start-directory tests/cluster
