"""Starts `nmhost connect`, and clusters for it. The binary is $NMHOST, or else target/debug/nmhost."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
NMHOST = ROOT / os.environ.get("NMHOST", "target/debug/nmhost")
ENVIRONMENT = {"NMHOST_COMPILE_CACHE": str(ROOT / "target/tmp/compiled"), **os.environ, "TZ": "UTC"}
ENVIRONMENT["PYSPARK_PYTHON"] = sys.executable
# Seconds for one command. The first one compiles the module.
PATIENCE = 900

Word = str | Path


@contextmanager
def daemon(folder: Path, *arguments: Word) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Gives the process once it is ready, and the rest of the line that says so."""
    with subprocess.Popen(
        [NMHOST, *arguments], cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            first = process.stdout.readline() if process.stdout else ""
            if not first.startswith("ready"):
                raise RuntimeError(f"nmhost {arguments[0]} did not start")
            yield process, first.removeprefix("ready").strip()
        finally:
            process.kill()


@contextmanager
def connect(folder: Path, *options: Word) -> Iterator[str]:
    """Gives the server's URL."""
    with daemon(folder, "connect", *options) as (_, url):
        yield url


@contextmanager
def cluster(folder: Path) -> Iterator[list[subprocess.Popen[str]]]:
    """Gives two nodes of one core each. They export the folder, which gets ann.toml and bob.toml."""
    state = folder / "state"
    options: list[Word] = ["--listen", "127.0.0.1:0", "--state-dir"]
    with ExitStack() as running:
        running.enter_context(
            daemon(folder, "rm", "--open-exports", "--web", "127.0.0.1:0", *options, state / "rm")
        )
        for kind, names in (("node", []), ("user", ["ann"]), ("user", ["bob"])):
            run(
                folder,
                kind,
                "add",
                *names,
                "--cluster",
                state / "rm/admin.toml",
                "--out",
                f"{[*names, kind][0]}.toml",
            )
        node: list[Word] = [
            "--sandbox",
            "--join",
            "node.toml",
            "--cores",
            "1",
            "--memory",
            "8g",
            "--export-rw",
            ".",
        ]
        yield [running.enter_context(daemon(folder, *node, *options, state / name))[0] for name in "ab"]


def run(folder: Path, *arguments: Word) -> str:
    """Gives stdout."""
    done = subprocess.run(
        [NMHOST, *arguments], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=PATIENCE
    )
    if done.returncode:
        raise RuntimeError(f"nmhost {arguments[0]} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout


def applications(folder: Path, user: str) -> list[dict[str, Any]]:
    return list(
        json.loads(run(folder, "app", "list", "--states", "ALL", "--json", "--cluster", f"{user}.toml"))
    )


def eventually(check: Callable[[], object]) -> None:
    """For what no event announces."""
    deadline = time.monotonic() + 60
    while not check():
        if time.monotonic() > deadline:
            raise TimeoutError("it has not happened in a minute")
        time.sleep(0.05)
