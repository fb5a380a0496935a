"""The runtime of a Python function. `exports` is its entry point, which componentize-py imports at build time."""
