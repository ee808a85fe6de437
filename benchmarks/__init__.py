"""Times whole commands on seeded inputs, ours beside the peers'. See `python -m benchmarks --help`."""
