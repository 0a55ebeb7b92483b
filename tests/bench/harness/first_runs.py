"""The rows about first runs: after a build from source, after an edit, and after installing a package."""

import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import data, sql
from .bench import Bench
from .cluster import start_cluster
from .commands import BENCH, ROOT, Word, run
from .table import Line, Peer

FEW_LINES = 1000
# About 20 seconds of work.
MANY_LINES = 35_000_000


def from_source(bench: Bench) -> Iterator[Line]:
    variables = [f"NMHOST_COMPILE_CACHE={bench.scratch / 'first-cache'}"]
    with start_cluster(bench.nmhost, "--cores", 2, "--memory", "12g", variables=variables) as cluster:
        ours = bench.example(cluster, "pi")
    yield Line("pi, first run, compiling", ours.seconds, bench.peers.spark("pi")[0], ours.answer)


class EditedJob:
    """A crate from `nmhost new`, whose module is run as `cargo run` runs it."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.crate, self.edits = bench, bench.scratch / "edited", 0
        self.target = ROOT / "target" / "bench-edited"
        run(bench.nmhost, "new", self.crate)
        self.cargo("add", "--path", "nmhost/sdk", "--features", "parquet")
        self.cargo("add", "regex@1")

    def cargo(self, *arguments: Word) -> None:
        run("env", "-C", self.crate, f"CARGO_TARGET_DIR={self.target}", "cargo", *arguments)

    def edit(self) -> None:
        self.edits += 1
        source = (BENCH / "edited" / "main.rs").read_text()
        edited = source.replace("EDIT: u64 = 0", f"EDIT: u64 = {self.edits}")
        (self.crate / "src" / "main.rs").write_text(edited)
        self.cargo("build")

    def run(self, lines: int, *options: Word) -> float:
        finished = run(
            *("env", "-C", self.crate, f"NMHOST_COMPILE_CACHE={self.bench.scratch / 'edited-cache'}"),
            *(self.bench.nmhost, "submit", *options, "--master", "local[2]", "--dir-rw", "."),
            *(self.target / "wasm32-wasip1" / "debug" / "edited.wasm", lines, "totals"),
        )
        data.expect("the edited job", finished.stdout.strip(), str(self.edits + lines // 10 * 45))
        return finished.seconds


def edit(bench: Bench) -> Iterator[Line]:
    job, runs = EditedJob(bench), []
    for _ in range(bench.repeats):
        job.edit()
        quick, optimised = job.run(FEW_LINES, "--quick-compile"), job.run(FEW_LINES)
        job.edit()
        first, later = (job.run(MANY_LINES, "--quick-compile") for _ in range(2))
        runs.append((quick, optimised, first, later))
    quick, optimised, first, later = map(statistics.median, zip(*runs, strict=True))
    yield Line("a short job after an edit", quick, Peer("without --quick-compile", optimised), ahead=4)
    yield Line("a long job after an edit", first, Peer("its next run", later), within=1.2)


def installed(bench: Bench) -> Iterator[Line]:
    prefix = bench.scratch / "installed"
    (prefix / "bin").mkdir(parents=True)
    nmhost = Path(shutil.copy(bench.nmhost, prefix / "bin" / "nmhost"))
    # As in packaging/dist.
    run(nmhost, "__compile-builtins", prefix / "lib" / "nmhost")

    def twice(*command: Word) -> list[float]:
        with tempfile.TemporaryDirectory(dir=bench.scratch) as home:
            clean = ("-C", home, "-u", "NMHOST_COMPILE_CACHE", f"XDG_CACHE_HOME={home}")
            runs = [run("env", *clean, *command, "-e", "SELECT 1") for _ in range(2)]
        for finished in runs:
            data.expect("SELECT 1", finished.stdout.split()[-1], "1")
        return [finished.seconds for finished in runs]

    peer = None
    if bench.peers.spark_repeats:
        python = Path(sql.install())
        spark_sql = (*sql.SPARK_VARIABLES, f"PYSPARK_PYTHON={python}", python.with_name("spark-sql"))
        peer = Peer("spark-sql", min(twice(*spark_sql, "--master", "local[2]")))
    runs = [twice(nmhost, "sql", "--master", "local[2]", "--format", "csv") for _ in range(bench.repeats)]
    first, again = map(statistics.median, zip(*runs, strict=True))
    yield Line("SELECT 1, just after installing", first, peer, "1", ahead=5)
    yield Line("SELECT 1, again", again, peer, "1", ahead=50)
    shutil.rmtree(prefix)
