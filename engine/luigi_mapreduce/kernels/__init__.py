"""The three ways to write a job, each adapted to one data plane of frames."""
