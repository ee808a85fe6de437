"""Times whole commands on seeded inputs, beside the peers'. See `python -m benchmarks --help`."""
