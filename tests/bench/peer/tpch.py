"""Runs TPC-H twice in one session of one engine, and prints the second pass. See README.md.

Usage: tpch.py spark|sail|datafusion|duckdb, or tpch.py nmhost COMMAND...
Under `nmhost submit`, `spark` is nmhost.
It needs tests/interop/sql on PYTHONPATH. Our answers must be DuckDB's, and a peer's must have as many rows.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from pathlib import Path

import tpc
from engine import from_command
from expected import Expected, count_rows, difference
from oracle import Oracle, spark_views, tables_in
from session import run_statements

SCALE = os.environ.get("TPCH_SCALE", "1")
PASSES = 2


@contextmanager
def connect(engine: str, folder: Path) -> Iterator[Callable[[str], Sized]]:
    """Imports only the engine that runs."""
    if engine == "duckdb":
        database = Oracle(folder).database
        yield lambda sql: database.execute(sql).fetchall()
        return
    if engine == "datafusion":
        import datafusion

        context = datafusion.SessionContext()
        for table in tables_in(folder):
            context.register_parquet(table.name, f"{table}/")
        yield lambda sql: context.sql(sql).to_pylist()
        return

    from pyspark.sql import SparkSession

    if engine == "sail":
        from pysail.spark import SparkConnectServer

        server = SparkConnectServer(ip="127.0.0.1")
        server.start()
        builder = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}")
    else:
        builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "6g")
        builder = builder.config("spark.sql.shuffle.partitions", 16).config("spark.ui.enabled", False)
    spark = builder.getOrCreate()
    for table in tables_in(folder):
        spark.read.parquet(str(table)).createOrReplaceTempView(table.name)
    yield lambda sql: spark.sql(sql).collect()
    spark.stop()


def time_peer(engine: str, folder: Path, work: list[tuple[str, str, Expected]]) -> Iterator[float]:
    with connect(engine, folder) as run:
        for name, sql, right in work:
            began = time.perf_counter()
            count = len(run(sql))
            yield time.perf_counter() - began
            if count != count_rows(right):
                sys.exit(f"{engine}'s {name} has {count} rows, not {count_rows(right)}")


def time_ours(command: list[str], folder: Path, work: list[tuple[str, str, Expected]]) -> Iterator[float]:
    engine = from_command(*command, "--dir", folder)
    results = run_statements(engine, spark_views(folder), [sql for _, sql, _ in work])
    for (name, _, right), result in zip(work, results, strict=True):
        if (problem := difference(result, right)) or result.seconds is None:
            sys.exit(f"nmhost's {name}: {problem or 'no time was printed'}")
        yield result.seconds


def main() -> None:
    engine, *command = sys.argv[1:]
    folder = tpc.generate("tpch", SCALE)
    oracle = Oracle(folder)
    once = [(name, sql, oracle.expect(sql)) for name, sql in tpc.queries("tpch").items()]
    work = once * PASSES
    times = list(time_ours(command, folder, work) if engine == "nmhost" else time_peer(engine, folder, work))
    last = zip(once, times[-len(once) :], strict=True)
    print(json.dumps({name: [seconds, count_rows(right)] for (name, _, right), seconds in last}))


if __name__ == "__main__":
    main()
