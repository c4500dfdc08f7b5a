"""Times NumPy programs under varjit and its peers: `python -m benchmarks --help`."""
