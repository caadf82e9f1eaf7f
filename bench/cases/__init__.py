"""Each module here has a list, CASES, which run.py finds by itself."""
