"""The rows about failures: a standby takes over, and a job loses a node."""

import signal
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import data
from .bench import Bench
from .cluster import Cluster
from .commands import Failure, Word
from .daemons import Daemons
from .table import Line, Peer, seconds

THREE_EXECUTORS: list[Word] = ["--deploy-mode", "cluster", "--num-executors", 3, "--executor-memory", "2g"]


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
