"""One Polars query in one process: with_polars.py JOB FILE...

Its rows are sorted by key, as ours are.
"""

import sys
from datetime import date

import polars as pl

GROUPINGS = {
    "Means": (["id4"], [pl.mean("v1", "v2", "v3")]),
    "MeansOfText": (["id3"], [pl.sum("v1"), pl.mean("v3")]),
    "MedianAndDeviation": (["id4", "id5"], [pl.median("v3"), pl.std("v3").alias("deviation")]),
    "CountDistinct": (["id1"], [pl.n_unique("id6")]),
    "SixKeys": (["id1", "id2", "id3", "id4", "id5", "id6"], [pl.sum("v3"), pl.len()]),
}


def query(job: str, files: list[str]) -> pl.LazyFrame:
    if job == "ReturnsWithCustomers":
        returned = pl.scan_parquet(files[:-1]).filter(pl.col("flag") == "R")
        joined = returned.join(pl.scan_parquet(files[-1]), on="orderkey")
        return joined.select("orderkey", "custkey", "price").sort("orderkey")
    rows = pl.scan_csv(files) if files[0].endswith(".csv") else pl.scan_parquet(files)
    if job == "PricingSummary":
        return pricing_summary(rows)
    if job == "TopTwo":
        return rows.group_by("id6").agg(pl.col("v3").top_k(2)).sort("id6").explode("v3")
    key, aggregates = GROUPINGS[job]
    return rows.group_by(key).agg(aggregates).sort(key)


def pricing_summary(items: pl.LazyFrame) -> pl.LazyFrame:
    net = pl.col("price") * (1 - pl.col("discount"))
    shipped = items.filter(pl.col("shipdate") <= date(1998, 9, 2))
    priced = shipped.with_columns(net=net, charge=net * (1 + pl.col("tax")))
    sums = pl.sum("quantity", "price", "net", "charge")
    means = pl.mean("quantity", "price", "discount").name.prefix("mean_")
    return priced.group_by("flag", "status").agg(sums, means, pl.len()).sort("flag", "status")


def main(job: str, files: list[str]) -> None:
    if job == "IntoFolders":
        folders = pl.PartitionBy("folders.parquet", key="id4", include_key=False)
        pl.scan_parquet(files).sink_parquet(folders, mkdir=True)
    else:
        query(job, files).sink_csv("result.tsv", separator="\t", include_header=False)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
