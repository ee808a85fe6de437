"""mrjob scripts, whose steps run as Streaming jobs."""
