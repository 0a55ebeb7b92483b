"""The rows about a partitioned table."""

import shutil
from collections.abc import Iterator
from functools import partial

from . import data
from .bench import Bench, Checked, find, job_options
from .commands import Finished, Word
from .table import Line, Peer

ROWS = 10_000_000
DAYS = 365


def first_days_total() -> str:
    ids = [id for id in range(ROWS) if id * 2_654_435_761 % 4_294_967_291 % DAYS == 0]
    return f"{len(ids)}/{sum(id % 10 for id in ids)}"


def partitions(bench: Bench) -> Iterator[Line]:
    folder = bench.scratch / "partitions"
    folder.mkdir()
    table, right = folder / "table", data.ANSWERS["partitions"]

    def job(*words: Word, memory: str = "3g") -> Finished:
        options = [*job_options(memory), "--dir-rw", folder]
        return bench.cluster.run("submit", *options, bench.guests / "partitions.wasm", *words)

    def read(expected: str, *day: str, is_whole_command: bool = True) -> Checked:
        finished = job("read", table, *day)
        answer = data.expect("reading the table", find(r"(\d+/\d+)", finished.stdout), expected)
        inside = float(find(r"in ([\d.]+) s", finished.stdout))
        return Checked(finished.seconds if is_whole_command else inside, answer)

    def write(command: str, memory: str) -> Checked:
        shutil.rmtree(table, ignore_errors=True)
        seconds = job(command, table, memory=memory).seconds
        return Checked(seconds, f"{read(right).answer} in {len(list(table.rglob('part-*')))} files")

    # The first run compiles the module.
    write("write", "3g")
    plain = bench.median(partial(write, "write", "3g"))
    small = bench.median(partial(write, "write-by-day", "128m"))
    by_day = bench.median(partial(write, "write-by-day", "3g"))
    title = f"writing {ROWS} rows into {DAYS} partitions"
    yield Line(title, by_day.seconds, Peer("unpartitioned", plain.seconds), by_day.answer, within=2)
    yield Line(title, by_day.seconds, bench.peers.spark("partitions")[0], by_day.answer, ahead=3)
    yield Line(f"{title}, in 128 MiB executors", small.seconds, check=small.answer)
    one_day = first_days_total()
    for how, is_whole_command in (("whole command", True), ("within the job", False)):
        everything = bench.median(partial(read, right, is_whole_command=is_whole_command))
        one = bench.median(partial(read, one_day, "2031-01-01", is_whole_command=is_whole_command))
        yield Line(
            f"reading one day, {how}", one.seconds, Peer("all", everything.seconds), one.answer, ahead=20
        )
    shutil.rmtree(folder)
