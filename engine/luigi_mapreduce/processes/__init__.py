"""The processes that run a job's code: starting them, tracing them, and ending them."""
