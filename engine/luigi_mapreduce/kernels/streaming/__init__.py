"""Hadoop Streaming programs, and the contract that they run under."""
