"""What the rows share: a running cluster, and the way a job is run, checked and timed."""

import functools
import re
import shutil
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from . import data
from .cluster import Cluster, start_cluster
from .commands import Failure, Finished, Word, build_guests
from .peers import Peers


@dataclass(frozen=True)
class Checked:
    seconds: float
    answer: str


def job_options(executor_memory: str = "3g", driver_memory: str = "2g") -> list[Word]:
    return [
        *("--deploy-mode", "cluster", "--num-executors", 2, "--executor-cores", 1),
        *("--executor-memory", executor_memory, "--driver-memory", driver_memory),
    ]


def find(pattern: str, output: str) -> str:
    """The pattern's groups, joined as the peers join their check figures."""
    match = re.search(pattern, output)
    if not match:
        raise Failure(f"the output does not match {pattern}:\n{output[:1000]}")
    return "/".join(match.groups())


@dataclass
class Bench:
    nmhost: Path
    repeats: int
    peers: Peers
    scratch: Path
    cleanup: ExitStack
    each_query: bool = False

    def new_cluster(self, cores: int = 2, memory: str = "12g") -> AbstractContextManager[Cluster]:
        exports = ("--export", data.DATA) if data.DATA.exists() else ()
        return start_cluster(
            self.nmhost, "--cores", cores, "--memory", memory, *exports, "--export-rw", self.scratch
        )

    @functools.cached_property
    def cluster(self) -> Cluster:
        """Shared by the rows, with the examples already compiled."""
        cluster = self.cleanup.enter_context(self.new_cluster())
        self.example(cluster, "pi")
        return cluster

    @functools.cached_property
    def guests(self) -> Path:
        return build_guests("nmhost-bench-guests")

    def median(self, once: Callable[[], Checked]) -> Checked:
        runs = [once() for _ in range(self.repeats)]
        return Checked(statistics.median(run.seconds for run in runs), runs[0].answer)

    def example(
        self,
        cluster: Cluster,
        name: str,
        argument: Path | int | None = None,
        right: str | None = None,
        options: list[Word] | None = None,
    ) -> Checked:
        """Runs an example, on the peers' input unless given another and its `right` answer."""
        if argument is None:
            argument = (
                data.input_of(name)
                if name in data.INPUTS
                else {"pi": 10, "tasks": 20_000, "jobs": 1000}[name]
            )
        options = options or job_options()
        if isinstance(argument, Path):
            options = [*options, "--dir", argument.parent]
        if name == "sort":
            finished, answer = self.sort(cluster, options, argument)
        else:
            finished = cluster.run("example", *options, name, argument)
            pattern = r"\A(\d+) distinct words, (\d+) in all" if name == "wordcount" else r"([\d.]+)\s*\Z"
            answer = find(pattern, finished.stdout)
        who = f"nmhost's {name}"
        data.check(who, name, answer) if right is None else data.expect(who, answer, right)
        return Checked(finished.seconds, f"SHA-256 {answer[:12]}" if name == "sort" else answer)

    def sort(self, cluster: Cluster, options: list[Word], source: Word) -> tuple[Finished, str]:
        folder = self.scratch / "output"
        folder.mkdir()
        try:
            finished = cluster.run("example", *options, "--dir-rw", folder, "sort", source, folder / "sorted")
            return finished, data.digest_parts(folder / "sorted")
        finally:
            shutil.rmtree(folder)
