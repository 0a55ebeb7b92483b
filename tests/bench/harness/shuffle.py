"""The rows about shuffles: between two node processes beside a bare QUIC stream, and with many partitions."""

import re
import statistics
from collections.abc import Iterator
from functools import partial

from . import data
from .bench import Bench, Checked, find, job_options
from .commands import ROOT, Word, run, running
from .daemons import Daemons
from .table import Line, Peer

BYTES = 1_000_000_000
# More than the other rows, since a run takes about a second.
RUNS_PER_REPEAT = 3


def bare_stream(bench: Bench, *environment: str) -> float:
    run("env", "-C", ROOT, "cargo", "build", "--release", "--package", "nmhost-bare-quinn")
    command: list[Word] = ["env", *environment, ROOT / "target" / "release" / "nmhost-bare-quinn"]
    certificate = bench.scratch / "sender.der"
    with running(*command, "send", certificate) as sender:
        assert sender.stdout
        address = sender.stdout.readline().strip()
        output = run(*command, "receive", certificate, address, BYTES, 1 + bench.repeats * RUNS_PER_REPEAT)
    # As in the job, the first run finds the path's packet size and does not count.
    return statistics.median(map(float, output.stdout.split()[1:]))


def job(bench: Bench, length: int) -> float:
    with Daemons(bench) as daemons:
        daemons.resource_manager("rm")
        for name in ("a", "b"):
            daemons.node(name, "--cores", 1)
        options = (*job_options(), "--conf", "spark.locality.wait=0", bench.guests / "shuffle.wasm")
        arguments = (BYTES // length, length, bench.repeats * RUNS_PER_REPEAT)
        output = daemons.cluster.run("submit", *options, *arguments).stdout
    runs = re.findall(r"(.*) in ([\d.]+) s", output)
    for fetched, _ in runs:
        data.expect("the shuffle", fetched, f"[{BYTES}]")
    return statistics.median(float(seconds) for _, seconds in runs)


def shuffle(bench: Bench) -> Iterator[Line]:
    def unit(seconds: float) -> str:
        return f"{BYTES / seconds / 1e6:.0f} MB/s"

    peers: list[Peer | None] = [None]
    if bench.peers.repeats:
        tuned = Peer("quinn, tuned as nmhost is,", bare_stream(bench, "TUNED=1"))
        peers = [tuned, Peer("quinn's defaults", bare_stream(bench))]
    for length in (10_000, 100):
        title, ours = f"shuffle between nodes, records of {length} bytes", job(bench, length)
        for peer in peers:
            yield Line(title, ours, peer, f"{BYTES} bytes", unit=unit, share=0.7)


def sections(bench: Bench) -> Iterator[Line]:
    def once(partitions: int) -> Checked:
        module = bench.guests / "sections.wasm"
        output = bench.cluster.run("submit", *job_options(), module, partitions).stdout
        answer = data.expect("the shuffle", find(r"\A(\d+) in", output), str(sum(range(1_000_000))))
        return Checked(float(find(r"in ([\d.]+) s", output)), answer)

    few, many = (bench.median(partial(once, partitions)) for partitions in (200, 2000))
    title = "a million records through 2000 x 2000 partitions"
    yield Line(title, many.seconds, Peer("200 x 200", few.seconds), many.answer, within=4)
