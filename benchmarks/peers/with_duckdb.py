"""DuckDB: with_duckdb.py JOB FILE...

Its rows are sorted by key, as ours are.
"""

import sys

import duckdb

QUERIES = {
    "WordCount": """
        SELECT word, count(*)
        FROM (
            SELECT unnest(string_split(line, ' ')) AS word
            FROM read_csv($files, delim = '\t', header = false, columns = {line: 'VARCHAR'})
        )
        WHERE word <> '' GROUP BY word ORDER BY word
    """,
    "AverageScore": """
        SELECT name, sum(score) // count(*)
        FROM read_csv(
            $files, delim = ' ', header = false, columns = {name: 'VARCHAR', score: 'INTEGER'}
        )
        GROUP BY name ORDER BY name
    """,
    "SameScore": """
        SELECT course, score, count(*), string_agg(name, ',' ORDER BY name)
        FROM read_csv(
            $files, header = false, columns = {course: 'VARCHAR', name: 'VARCHAR', score: 'INTEGER'}
        )
        GROUP BY course, score HAVING count(*) > 1 ORDER BY course, score
    """,
    "SalesByProduct": """
        SELECT product, sum(amount) FROM read_parquet($files) GROUP BY product ORDER BY product
    """,
    "SpendingByUser": """
        SELECT "user", sum(cents) FROM read_json($files) WHERE kind = 'buy' GROUP BY 1 ORDER BY 1
    """,
    "Means": """
        SELECT id4, avg(v1), avg(v2), avg(v3) FROM read_parquet($files) GROUP BY id4 ORDER BY id4
    """,
    "MeansOfText": "SELECT id3, sum(v1), avg(v3) FROM read_csv($files) GROUP BY id3 ORDER BY id3",
    "MedianAndDeviation": """
        SELECT id4, id5, median(v3), stddev(v3)
        FROM read_parquet($files) GROUP BY id4, id5 ORDER BY id4, id5
    """,
    "CountDistinct": """
        SELECT id1, count(DISTINCT id6) FROM read_parquet($files) GROUP BY id1 ORDER BY id1
    """,
    "TopTwo": "SELECT id6, unnest(max(v3, 2)) FROM read_parquet($files) GROUP BY id6 ORDER BY id6",
    "SixKeys": """
        SELECT id1, id2, id3, id4, id5, id6, sum(v3), count(*)
        FROM read_parquet($files) GROUP BY ALL ORDER BY id1, id2, id3, id4, id5, id6
    """,
    "PricingSummary": """
        SELECT
            flag, status, sum(quantity), sum(price), sum(price * (1 - discount)),
            sum(price * (1 - discount) * (1 + tax)),
            avg(quantity), avg(price), avg(discount), count(*)
        FROM read_parquet($files)
        WHERE shipdate <= DATE '1998-09-02' GROUP BY flag, status ORDER BY flag, status
    """,
    "ReturnsWithCustomers": """
        SELECT orderkey, custkey, price
        FROM read_parquet($files[:-2]) AS items JOIN read_parquet($files[-1]) AS orders
        USING (orderkey) WHERE flag = 'R' ORDER BY orderkey
    """,
}
INTO_FOLDERS = """
    COPY (FROM read_parquet($files))
    TO 'folders.parquet' (FORMAT parquet, COMPRESSION zstd, PARTITION_BY id4)
"""


def statement(job: str) -> str:
    if job == "IntoFolders":
        return INTO_FOLDERS
    return f"COPY ({QUERIES[job]}) TO 'result.tsv' (FORMAT csv, DELIMITER '\t', HEADER false)"


if __name__ == "__main__":
    duckdb.execute(statement(sys.argv[1]), {"files": sys.argv[2:]})
