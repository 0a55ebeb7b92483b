"""Clusters of several ResourceManagers or nodes."""

import json
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .bench import Bench
from .cluster import A_DAY, Cluster, daemon
from .commands import ROOT, Failure, Word, running

Process = subprocess.Popen[str]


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
