"""The command line."""

import argparse
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from . import data, peers
from .bench import Bench
from .commands import ROOT, Failure, note
from .rows import ROWS
from .table import Line, render


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Runs nmhost beside Spark and native Rust, and checks every answer.",
        epilog="NMHOST names the binary; the default is target/release/nmhost.",
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"all by default: {', '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="runs of all but Spark (3)")
    parser.add_argument("--spark-repeats", type=int, default=1, metavar="N", help="runs of Spark (1)")
    parser.add_argument("--no-peers", action="store_true", help="run nmhost alone")
    parser.add_argument("--each-query", action="store_true", help="a line for each query of tpch")
    options = parser.parse_args()
    options.nmhost = Path(os.environ.get("NMHOST") or ROOT / "target" / "release" / "nmhost").resolve()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if options.repeats < 1 or options.spark_repeats < 0:
        parser.error("--repeats must be at least 1, and --spark-repeats at least 0")
    if not options.nmhost.is_file():
        parser.error(f"{options.nmhost} does not exist; run cargo build --release, or set NMHOST")
    return options


def measure(options: argparse.Namespace, cleanup: ExitStack) -> tuple[list[Line], list[str]]:
    rows = {name: row for name, row in ROWS.items() if name in (options.rows or ROWS)}
    others = peers.Peers(0, 0) if options.no_peers else peers.Peers(options.spark_repeats, options.repeats)
    workloads = dict.fromkeys(row.spark for row in rows.values() if row.spark and others.spark_repeats)
    if workloads or any(row.needs_data for row in rows.values()):
        peers.prepare()
    for workload in workloads:
        data.warm(workload)
    others.run_spark(workloads)

    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nmhost-bench-")))
    bench = Bench(options.nmhost, options.repeats, others, scratch, cleanup, options.each_query)
    lines, failed = [], []
    for name, row in rows.items():
        note(f"nmhost: {name}")
        try:
            for line in row.measure(bench):
                note(f"  {', '.join(filter(None, line.cells()))}")
                lines.append(line)
        except Failure as failure:
            note(f"  {failure}")
            failed.append(name)
    return lines, failed


def main() -> int:
    options, began = parse(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with ExitStack() as cleanup:
            lines, failed = measure(options, cleanup)
    except Failure as failure:
        note(str(failure))
        return 1
    except KeyboardInterrupt:
        return 130
    print(render(lines, failed))
    note(f"took {time.monotonic() - began:.0f} s")
    return 1 if failed else 0
