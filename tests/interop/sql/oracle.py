"""DuckDB's answers to queries in Spark's dialect, over a folder that has a folder for each table."""

import functools
import hashlib
import pickle
import re
from pathlib import Path
from typing import Any

import duckdb
from expected import Expected, group_ties
from sql_text import find, order_by, split_list

# The answers that are kept are only as good as the code that made them.
SOURCES = ("oracle.py", "expected.py", "sql_text.py")


def tables_in(folder: Path) -> list[Path]:
    return sorted(table for table in folder.iterdir() if table.is_dir())


def spark_views(folder: Path) -> list[str]:
    return [
        f"CREATE TEMPORARY VIEW {table.name} USING parquet OPTIONS (path '{table}')"
        for table in tables_in(folder)
    ]


def adapt(sql: str) -> str:
    sql = re.sub(r"\bLEFT (SEMI|ANTI) JOIN", r"\1 JOIN", sql.replace("`", '"'))
    # DuckDB reserves this word, and TPC-DS names a table so.
    return re.sub(r"\)\s+at\b", ') "at"', sql)


class Oracle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in SOURCES)
        self.version = sources + duckdb.__version__.encode()

    @functools.cached_property
    def database(self) -> Any:
        database = duckdb.connect(config={"temp_directory": f"{self.folder}.spill"})
        database.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
        database.execute("SET integer_division = false")
        database.execute("SET enable_progress_bar = false")
        for table in tables_in(self.folder):
            database.execute(f"CREATE VIEW {table.name} AS FROM '{table}/*.parquet'")
        return database

    def expect(self, sql: str) -> Expected:
        """Keeps the answer beside the tables."""
        file = self.folder / f"{hashlib.sha256(self.version + sql.encode()).hexdigest()[:24]}.answer"
        if not file.exists():
            partial = file.with_suffix(".partial")
            partial.write_bytes(pickle.dumps(self.ask(sql)))
            partial.rename(file)
        expected: Expected = pickle.loads(file.read_bytes())
        return expected

    def ask(self, sql: str) -> Expected:
        """Runs the query without its LIMIT and with its sort keys, to learn which rows are tied."""
        sql, offset, limit = adapt(sql), 0, None
        if cut := find(r"\blimit\s+(\d+)(?:\s+offset\s+(\d+))?\s*$", sql):
            sql, offset, limit = sql[: cut.start()], int(cut[2] or 0), int(cut[1])
        names = [name.lower() for name in self.database.sql(sql).columns]
        places: list[int] = []
        hidden: list[str] = []
        for item in split_list(sql[order.end() :]) if (order := order_by(sql)) else []:
            key = re.sub(r"(?i)(\s+(asc|desc))?(\s+nulls\s+(first|last))?$", "", item)
            if key.isdigit():
                places.append(int(key) - 1)
            elif names.count(key.lower()) == 1:
                places.append(names.index(key.lower()))
            else:
                places.append(len(names) + len(hidden))
                hidden.append(f", {key} AS sort_key_{len(hidden)}")
        if hidden and (source := find(r"\bfrom\b", sql)):
            sql = f"{sql[: source.start()]}{''.join(hidden)} {sql[source.start() :]}"
        rows = self.database.execute(sql).fetchall()
        keys = [tuple(row[place] for place in places) for row in rows]
        return group_ties([row[: len(names)] for row in rows], keys, offset, limit)
