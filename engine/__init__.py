"""MapReduce itself. It knows nothing of Luigi, and nothing of any one job."""

__version__ = "0.1.0"
