"""MapReduce itself. It knows nothing of Luigi, and nothing of any one job."""

from engine.startup import import_polars

__version__ = "0.2.0"

import_polars()
