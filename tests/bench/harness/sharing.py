"""The rows about a shared cluster: the scheduler alone, many tenants at once, and a newcomer's share."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .bench import Bench, Checked
from .cluster import Cluster
from .commands import ROOT, Failure, Word, run, running
from .table import Line, Peer

# Every size is left to its default.
DEFAULTS: list[Word] = ["--deploy-mode", "cluster"]


def add_user(bench: Bench, cluster: Cluster, name: str) -> Cluster:
    file = bench.scratch / f"{name}.toml"
    cluster.run("user add", name, "--out", file)
    return replace(cluster, file=file)


def scheduler(bench: Bench) -> Iterator[Line]:
    command = ("env", "-C", ROOT, "cargo", "bench", "--package", "nmhost-scheduler", "--bench", "allocations")
    runs = [dict(map(str.split, run(*command).stdout.splitlines())) for _ in range(bench.repeats)]
    small, large = (statistics.median(float(rates[nodes]) for rates in runs) for nodes in ("1000", "10000"))

    def unit(seconds: float) -> str:
        return f"{seconds * 1e6:.1f} µs"

    title, check = "one allocation, 10,000 nodes", f"{large:,.0f} a second"
    yield Line(title, 1 / large, Peer("100,000 a second:", 1e-5), check, unit=unit, within=1)
    yield Line(title, 1 / large, Peer("1,000 nodes", 1 / small), check, unit=unit, within=2)


def tenants(bench: Bench) -> Iterator[Line]:
    with bench.new_cluster() as cluster:
        users = [add_user(bench, cluster, f"user{number}") for number in range(20)]
        bench.example(cluster, "pi")
        with ThreadPoolExecutor(200) as pool:
            runs = list(pool.map(lambda user: bench.example(user, "pi", options=DEFAULTS), users * 10))
    times = sorted(each.seconds for each in runs)
    for name, value in (("median", statistics.median(times)), ("99th percentile", times[197])):
        yield Line(f"200 pi at once from 20 users, {name}", value, check="all right")


def share(bench: Bench) -> Iterator[Line]:
    """The containers that fill the cluster ignore the warning, so the newcomer waits as long as one can."""
    with bench.new_cluster() as cluster:
        first, newcomer = (add_user(bench, cluster, name) for name in ("first", "newcomer"))
        bench.example(newcomer, "pi")
        fill = first.command("shell", "--num-containers", 2, bench.guests / "sleeper.wasm")

        def once() -> Checked:
            with running(*fill, stderr=subprocess.DEVNULL) as shell:
                assert shell.stdout
                if not all(shell.stdout.readline() for _ in range(2)):
                    raise Failure("the first tenant's containers did not start")
                finished = bench.example(newcomer, "pi", options=DEFAULTS)
                if json.loads(first.run("app list", "--json").stdout)[-2]["preempted_containers"] != 1:
                    raise Failure("the newcomer did not get just one of the two cores")
                return finished

        ours = bench.median(once)
    yield Line(
        "pi on a cluster that another tenant fills", ours.seconds, Peer("limit", 2), ours.answer, within=1
    )
