"""Runs a script of SQL on a cluster of two nodes, or with the program that $NMHOST_SQL_DRIVER names.

The binary is $NMHOST, or else target/debug/nmhost.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
NMHOST = ROOT / os.environ.get("NMHOST", "target/debug/nmhost")
DATA = (ROOT / "target/sql-data").resolve()
ENVIRONMENT = {"NMHOST_COMPILE_CACHE": str(ROOT / "target/tmp/compiled"), **os.environ, "TZ": "UTC"}
# Seconds for one session. The first one compiles the module.
PATIENCE = float(os.environ.get("NMHOST_SQL_PATIENCE", 3600))

# Takes a script's path, and gives stdout and stderr.
Engine = Callable[[Path], tuple[str, str]]


def capture(*command: str | Path) -> tuple[str, str]:
    """Reads bytes, because text mode would change the line ends inside values."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=ENVIRONMENT, timeout=PATIENCE
        )
        stdout, stderr, end = done.stdout, done.stderr, f"exit code {done.returncode}"
    except subprocess.TimeoutExpired as late:
        stdout, stderr, end = late.stdout or b"", late.stderr or b"", f"killed after {PATIENCE:g} s"
    return stdout.decode(errors="replace"), f"{stderr.decode(errors='replace')}\n({end})\n"


def from_command(*command: str | Path) -> Engine:
    """For `nmhost sql` with its options."""
    return lambda script: capture(*command, "-f", script, "--format", "csv")


@contextmanager
def start_cluster() -> Iterator[Path]:
    """Gives the cluster file. A node has one core, so that each gets one of the two executors."""
    nodes = ["--nodes", "2", "--cores", "1", "--memory", "8g", "--compile-time", "1h"]
    with tempfile.TemporaryDirectory(prefix="nmhost-sql-") as folder:
        state, log = Path(folder, "state"), Path(folder, "log")
        command: list[str | Path] = [NMHOST, "--sandbox", *nodes, "--export", DATA, "--state-dir", state]
        with (
            log.open("w") as stderr,
            subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=stderr) as daemon,
        ):
            try:
                if not (daemon.stdout and daemon.stdout.readline().startswith(b"ready")):
                    raise RuntimeError(f"the cluster did not start:\n{log.read_text()}")
                yield state / "admin.toml"
            finally:
                daemon.kill()


@contextmanager
def start_engine(options: Sequence[str] = ()) -> Iterator[Engine]:
    """The options are those of `nmhost sql`. A driver has none."""
    DATA.mkdir(parents=True, exist_ok=True)
    if driver := os.environ.get("NMHOST_SQL_DRIVER"):
        yield lambda script: capture(driver, "csv", "pipe", f"@{script}")
        return
    with start_cluster() as cluster:
        executors = ["--num-executors", "2", "--executor-cores", "1"]
        yield from_command(NMHOST, "sql", "--cluster", cluster, *executors, "--dir", DATA, *options)
