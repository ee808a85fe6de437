"""DuckDB: with_duckdb.py JOB INPUT OUTPUT"""

import sys

import duckdb

QUERIES = {
    "WordCount": """
        SELECT word, count(*)
        FROM (
            SELECT unnest(string_split(line, ' ')) AS word
            FROM read_csv($source, delim = '\t', header = false, columns = {line: 'VARCHAR'})
        )
        WHERE word <> '' GROUP BY word ORDER BY word
    """,
    "AverageScore": """
        SELECT name, sum(score) // count(*)
        FROM read_csv($source, delim = ' ', header = false, columns = {name: 'VARCHAR', score: 'INTEGER'})
        GROUP BY name ORDER BY name
    """,
    "SameScore": """
        SELECT course, score, count(*), string_agg(name, ',' ORDER BY name)
        FROM read_csv($source, header = false, columns = {course: 'VARCHAR', name: 'VARCHAR', score: 'INTEGER'})
        GROUP BY course, score HAVING count(*) > 1 ORDER BY course, score
    """,
}

if __name__ == "__main__":
    job, source, output = sys.argv[1:]
    copy = f"COPY ({QUERIES[job]}) TO $output (FORMAT csv, DELIMITER '\t', HEADER false)"
    duckdb.execute(copy, {"source": source, "output": output})
