"""The rows about SQL: TPC-H's second pass beside four other engines, and a PySpark script's start."""

import json
import os
import statistics
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from .bench import Bench, find, job_options
from .cluster import Cluster, start_cluster
from .commands import BENCH, ROOT, Word, note, run
from .table import Line, Peer

DATA = (ROOT / "target" / "sql-data").resolve()
# The module takes long to compile, and no clock here includes that.
COMPILED = os.environ.get("NMHOST_COMPILE_CACHE", ROOT / "target" / "tmp" / "compiled")
SPARK_VARIABLES = ("SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=localhost", "TZ=UTC")
VARIABLES = (
    f"PYTHONPATH={ROOT / 'tests' / 'interop' / 'sql'}",
    f"NMHOST_COMPILE_CACHE={COMPILED}",
    *SPARK_VARIABLES,
)
# In client mode, which Python needs.
OPTIONS = (*job_options(), "--deploy-mode", "client")


@dataclass(frozen=True)
class Timed:
    """Medians over sessions."""

    total: float
    queries: dict[str, float]
    rows: int


def install() -> str:
    """Gives the Python that has the peers."""
    return run(BENCH / "peer" / "install-sql", limit=3600).stdout.strip() + "/bin/python"


def measure(python: Sequence[Word], repeats: int, engine: str, *command: Word) -> Timed:
    note(f"  tpch on {engine}")
    words = ("env", *VARIABLES, *python, BENCH / "peer" / "tpch.py", engine, *command)
    passes = [json.loads(run(*words, limit=7200).stdout.splitlines()[-1]) for _ in range(repeats)]
    return Timed(
        statistics.median(sum(seconds for seconds, _ in one.values()) for one in passes),
        {name: statistics.median(one[name][0] for one in passes) for name in passes[0]},
        sum(rows for _, rows in passes[0].values()),
    )


def new_cluster(bench: Bench) -> AbstractContextManager[Cluster]:
    DATA.mkdir(parents=True, exist_ok=True)
    node = ("--cores", 2, "--memory", "12g", "--export", DATA, "--compile-time", "1h")
    return start_cluster(bench.nmhost, *node, variables=[f"NMHOST_COMPILE_CACHE={COMPILED}"])


def tpch(bench: Bench) -> Iterator[Line]:
    python = install()
    with new_cluster(bench) as cluster:
        ours = measure([python], bench.repeats, "nmhost", *cluster.command("sql", *OPTIONS))
        submit = [f"PYSPARK_PYTHON={python}", *cluster.command("submit", *OPTIONS, "--dir", DATA)]
        through_pyspark = measure(submit, bench.repeats, "spark")
    repeats = dict.fromkeys(("Sail", "DataFusion", "DuckDB"), bench.peers.repeats)
    peers = {
        name: measure([python], count, name.lower())
        for name, count in {"Spark": bench.peers.spark_repeats, **repeats}.items()
        if count
    }
    title, check = "TPC-H at scale 1, second pass", f"{ours.rows} rows, as DuckDB's"
    if not peers:
        yield Line(title, ours.total, check=check)
    for name, peer in peers.items():
        ahead, within = {"Spark": 5}.get(name), {"DataFusion": 1.5}.get(name)
        yield Line(title, ours.total, Peer(name, peer.total), check, ahead=ahead, within=within)
    yield Line("the same through PySpark", through_pyspark.total, Peer("nmhost sql", ours.total), within=1.1)
    for query, seconds in ours.queries.items() if bench.each_query else ():
        times = [Peer(name, peer.queries[query]) for name, peer in peers.items()]
        others = ", ".join(f"{peer.name} {peer.value:.2f} s" for peer in times[1:])
        yield Line(f"TPC-H {query}", seconds, times[0] if times else None, others)


def tpch_at_ten(bench: Bench) -> Iterator[Line]:
    python = install()
    with new_cluster(bench) as cluster:
        command = cluster.command("sql", *OPTIONS)
        one, ten = (measure([f"TPCH_SCALE={scale}", python], 1, "nmhost", *command) for scale in (1, 10))
    check = f"{ten.rows} rows, as DuckDB's"
    yield Line("TPC-H at scale 10, second pass", ten.total, Peer("scale 1", one.total), check, within=11)


def pyspark(bench: Bench) -> Iterator[Line]:
    python = install()

    def median(repeats: int, *launcher: Word) -> float:
        script = BENCH / "peer" / "first_row.py"
        runs = [run("env", *VARIABLES, f"PYSPARK_PYTHON={python}", *launcher, script) for _ in range(repeats)]
        for finished in runs:
            find(r"\| (41)\|", finished.stdout)
        return statistics.median(finished.seconds for finished in runs)

    # This compiles the module.
    median(1, bench.nmhost, "submit")
    spark = Peer("Spark", median(bench.peers.spark_repeats, python)) if bench.peers.spark_repeats else None
    ours = median(bench.repeats, bench.nmhost, "submit", "--master", "local[2]")
    yield Line("a PySpark script that shows one row", ours, spark, "41", ahead=5)
