"""Frame jobs, written as Polars queries."""
