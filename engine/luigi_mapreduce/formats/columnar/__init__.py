"""Files with types of their own, such as Parquet."""
