"""The rows about other people's programs: a sweep beside GNU parallel, and `pipe` beside Spark's."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from . import data, sql
from .bench import Bench, Checked, find, job_options
from .commands import BENCH, Failure, Finished, run
from .table import Line, Peer

INPUTS = 10_000
LINES = 10_000_000


def native(bench: Bench) -> Path:
    program = bench.scratch / "upper"
    run("rustc", "-O", "--edition=2024", BENCH / "guests/src/bin/upper.rs", "-o", program)
    return program


def sweep(bench: Bench) -> Iterator[Line]:
    inputs, log = bench.scratch / "inputs.txt", bench.scratch / "joblog"
    inputs.write_text("".join(f"input {number}\n" for number in range(INPUTS)))
    right = sorted(f"input {number}\tINPUT {number}" for number in range(INPUTS))

    def checked(finished: Finished) -> Checked:
        if sorted(finished.stdout.splitlines()) != right:
            raise Failure(f"a sweep printed the wrong lines:\n{finished.stdout[:1000]}")
        log.unlink()
        return Checked(finished.seconds, f"{INPUTS} tagged lines")

    module, options = bench.guests / "upper.wasm", ("--tag", "--joblog", log)
    bench.cluster.run("shell", module, "this compiles the module")
    ours = bench.median(lambda: checked(bench.cluster.run("shell", *options, "--each", inputs, module)))
    peer = None
    if bench.peers.repeats:
        if not shutil.which("parallel"):
            raise Failure("the row `sweep` needs GNU parallel; install it, or give --no-peers")
        command = ("parallel", "-j2", *options, native(bench), "::::", inputs)
        peer = Peer("GNU parallel", checked(run(*command, limit=1200)).seconds)
    yield Line(f"a sweep of {INPUTS} inputs", ours.seconds, peer, ours.answer, ahead=3)


def pipe(bench: Bench) -> Iterator[Line]:
    lines, right = bench.scratch / "lines.txt", f"{LINES} THIS IS LINE 0 OF THE INPUT"
    with lines.open("w") as file:
        file.writelines(f"this is line {number} of the input\n" for number in range(LINES))
    options = (*job_options(), "--dir", bench.scratch, "--files", bench.guests / "upper.wasm")

    def once() -> Checked:
        finished = bench.cluster.run("submit", *options, bench.guests / "pipe.wasm", lines)
        return Checked(finished.seconds, data.expect("pipe", finished.stdout.strip(), right))

    # This compiles the modules.
    once()
    ours, peer = bench.median(once), None
    if bench.peers.spark_repeats:
        script = BENCH / "peer" / "pipe.py"
        output = run("env", *sql.VARIABLES, sql.install(), script, lines, native(bench), limit=1200).stdout
        peer = Peer("Spark", float(find(rf"{right} in ([\d.]+) s\s*\Z", output)))
    lines.unlink()
    yield Line(f"pipe of {LINES} lines", ours.seconds, peer, f"{LINES} lines", ahead=2)
