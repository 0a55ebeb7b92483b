"""The rows about failures: a standby takes over, and a job loses a node."""

import json
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from . import data
from .bench import Bench
from .cluster import A_DAY, Cluster, daemon
from .commands import ROOT, Failure, Word, running
from .table import Line, Peer, seconds

Process = subprocess.Popen[str]
THREE_EXECUTORS: list[Word] = ["--deploy-mode", "cluster", "--num-executors", 3, "--executor-memory", "2g"]


class Daemons(ExitStack):
    """Separate processes, each with a state folder of its own."""

    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self.bench = bench
        self.state = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="nmhost-cluster-")))
        self.cluster = Cluster(bench.nmhost, self.state / "rm" / "admin.toml", 0, self.state)

    def etcd(self) -> str:
        program = shutil.which("etcd") or shutil.which(ROOT / "target" / "etcd" / "bin" / "etcd")
        if not program:
            raise Failure("there is no etcd; put it on PATH, or run make etcd")
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            url, peer = (f"http://127.0.0.1:{free.getsockname()[1]}" for free in (one, other))
        options = (
            *("--data-dir", str(self.state / "etcd"), "--initial-cluster", f"default={peer}"),
            *("--listen-client-urls", url, "--advertise-client-urls", url),
            *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
        )
        self.enter_context(running(program, *options, limit=A_DAY, stderr=subprocess.DEVNULL))
        return url

    def resource_manager(self, name: str, *options: Word) -> Process:
        return self.enter_context(daemon(self.bench.nmhost, "rm", "--state-dir", self.state / name, *options))

    def node(self, name: str, *options: Word) -> Process:
        """Its rack is its name."""
        join = self.state / "join.toml"
        if not join.exists():
            self.cluster.run("node add", "--out", join)
        own = ("--join", join, "--state-dir", self.state / name, "--rack", name, "--memory", "6g")
        return self.enter_context(daemon(self.bench.nmhost, "--sandbox", *own, *options))

    def state_of(self, name: str) -> str:
        nodes = json.loads(self.cluster.run("node list", "--json").stdout)
        return next(str(node["state"]) for node in nodes if node["rack"] == name)

    def masters_node(self) -> str:
        node = json.loads(self.cluster.run("app list", "--json").stdout)[-1]["master_node"]
        return str(json.loads(self.cluster.run("node status", "--json", node).stdout)["rack"])


def standby(bench: Bench) -> Iterator[Line]:
    def once(how: signal.Signals) -> float:
        with Daemons(bench) as daemons:
            url = daemons.etcd()
            leader, _ = (daemons.resource_manager(name, "--etcd", url) for name in ("rm", "standby"))
            daemons.callback(leader.kill)
            daemons.node("node", "--cores", 2)
            cluster = Cluster(bench.nmhost, daemons.state / "standby" / "admin.toml", 0, daemons.state)
            options: list[Word] = ["--deploy-mode", "cluster"]
            bench.example(cluster, "pi", options=options)
            leader.send_signal(how)
            return bench.example(cluster, "pi", options=options).seconds

    for name, how in (("killed", signal.SIGKILL), ("paused", signal.SIGSTOP)):
        ours = statistics.median(once(how) for _ in range(bench.repeats))
        yield Line(f"pi, submitted as the leader is {name}", ours, Peer("limit", 5), "about 3.14", within=1)


def lost_node(bench: Bench) -> Iterator[Line]:
    """The cost is what the job takes beyond its undisturbed time, on the same three nodes."""

    def once(has_master: bool) -> tuple[float, float, float]:
        with Daemons(bench) as daemons, ThreadPoolExecutor(1) as pool:
            daemons.resource_manager("rm")
            options = ("--cores", 1, "--export", data.DATA, "--export-rw", bench.scratch)
            nodes = {name: daemons.node(name, *options) for name in ("a", "b", "c")}
            # The first compiles the module on each node.
            bench.example(daemons.cluster, "sort", options=THREE_EXECUTORS)
            own = bench.example(daemons.cluster, "sort", options=THREE_EXECUTORS).seconds
            job = pool.submit(bench.example, daemons.cluster, "sort", options=THREE_EXECUTORS)
            time.sleep(own / 2)
            home = daemons.masters_node()
            victim = next(name for name in nodes if (name == home) == has_master)
            if job.done():
                raise Failure("sort ended before it could lose a node")
            nodes[victim].kill()
            killed = time.perf_counter()
            while daemons.state_of(victim) != "LOST":
                time.sleep(0.1)
            noticed = time.perf_counter() - killed
            return job.result().seconds - own, own, noticed

    for name, has_master in (("one of three nodes", False), ("its master's node", True)):
        runs = [once(has_master) for _ in range(bench.repeats)]
        cost, own, noticed = (statistics.median(column) for column in zip(*runs, strict=True))
        check = f"right; alone {seconds(own)}, noticed in {seconds(noticed)}"
        yield Line(
            f"sort, cost of losing {name} halfway", cost, Peer("limit", own + noticed), check, within=1
        )
