"""A real cluster on loopback, and what its node uses."""

import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .commands import Failure, Finished, Word, run, running

A_DAY = 86_400


def memory_of(pid: int, field: str) -> int:
    """A line of the process's status, such as VmRSS, in bytes."""
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


def bytes_under(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


@contextmanager
def daemon(nmhost: Path, *arguments: Word, variables: Sequence[str] = ()) -> Iterator[subprocess.Popen[str]]:
    """Enters once the daemon is ready."""
    with (
        tempfile.TemporaryFile("w+") as log,
        running(
            *(("env", *variables) if variables else ()), nmhost, *arguments, limit=A_DAY, stderr=log.fileno()
        ) as process,
    ):
        assert process.stdout
        if not process.stdout.readline().startswith("ready"):
            log.seek(0)
            raise Failure(f"nmhost {arguments[0]} did not start:\n{log.read()}")
        yield process


@dataclass
class Usage:
    """Peaks, in bytes."""

    memory: int = 0
    blocks: int = 0


@dataclass(frozen=True)
class Cluster:
    nmhost: Path
    file: Path
    node_pid: int
    node_state: Path

    def command(self, verb: str, *arguments: Word) -> list[Word]:
        return [self.nmhost, *verb.split(), "--cluster", self.file, *arguments]

    def run(self, verb: str, *arguments: Word) -> Finished:
        return run(*self.command(verb, *arguments))

    def node_status(self) -> Any:
        [node] = json.loads(self.run("node list", "--json").stdout)
        return json.loads(self.run("node status", "--json", node["id"]).stdout)

    @contextmanager
    def watch(self) -> Iterator[Usage]:
        """The kernel keeps the peak of memory. Blocks are what the state folder gains, sampled."""
        usage, done, before = Usage(), threading.Event(), bytes_under(self.node_state)

        def sample() -> None:
            while not done.wait(0.25):
                usage.blocks = max(usage.blocks, bytes_under(self.node_state) - before)

        Path(f"/proc/{self.node_pid}/clear_refs").write_text("5")
        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            yield usage
        finally:
            done.set()
            sampler.join()
        usage.memory = memory_of(self.node_pid, "VmHWM")


@contextmanager
def start_cluster(nmhost: Path, *node_options: Word, variables: Sequence[str] = ()) -> Iterator[Cluster]:
    """A ResourceManager and one node, as two processes with empty state folders. Variables are the node's."""
    with ExitStack() as stack:
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nmhost-cluster-")))
        admin, join, listen = state / "rm" / "admin.toml", state / "join.toml", ("--listen", "127.0.0.1:0")
        stack.enter_context(
            daemon(nmhost, "rm", "--state-dir", state / "rm", *listen, "--web", "127.0.0.1:0")
        )
        run(nmhost, "node", "add", "--cluster", admin, "--out", join)
        options = ("--join", join, "--state-dir", state / "node", *listen, *node_options)
        node = stack.enter_context(daemon(nmhost, "--sandbox", *options, variables=variables))
        yield Cluster(nmhost, admin, node.pid, state / "node")
