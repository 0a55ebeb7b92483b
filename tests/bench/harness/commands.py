"""Runs and times commands."""

import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent.parent

Word = str | int | Path


class Failure(Exception):
    """A command failed, or an answer is wrong."""


@dataclass(frozen=True)
class Finished:
    seconds: float
    stdout: str


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def running(*command: Word, limit: float = 900, stderr: int | None = None) -> Iterator[subprocess.Popen[str]]:
    """Ends the process on leaving, or after `limit` seconds. Popen's own timeouts poll, and skew timings."""
    with subprocess.Popen(
        list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        watchdog = threading.Timer(limit, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def run(*command: Word, limit: float = 900) -> Finished:
    start = time.perf_counter()
    with running(*command, limit=limit, stderr=subprocess.PIPE) as process:
        stdout, stderr = process.communicate()
        seconds = time.perf_counter() - start
    if process.returncode != 0:
        words = shlex.join(map(str, command))
        raise Failure(f"{words} ended with {process.returncode} after {seconds:.0f} s:\n{stderr[-3000:]}")
    return Finished(seconds, stdout)


def build_guests(package: str) -> Path:
    """Builds a package as jobs are built, and gives the folder of its modules."""
    target = ROOT / "target"
    run(
        *("env", "-C", ROOT, "RUSTFLAGS=-Ctarget-feature=+simd128", "cargo", "build", "--package", package),
        *("--target", "wasm32-wasip1", "--profile", "guest", "--target-dir", target),
    )
    return target / "wasm32-wasip1" / "guest"
