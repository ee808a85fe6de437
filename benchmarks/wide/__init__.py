"""Everyday workloads of many kinds: their data, our jobs, and who each is timed against."""
