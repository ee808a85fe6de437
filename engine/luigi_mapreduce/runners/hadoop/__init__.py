"""The runner that sends a job through Hadoop Streaming."""
