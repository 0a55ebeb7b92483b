"""Each row measures one thing, and yields its lines of the table."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import data, files, first_runs, partitions, programs, recovery, sharing, shuffle, sql
from .bench import Bench, Checked, find, job_options
from .cluster import Cluster, daemon, memory_of
from .commands import Failure, Word, running
from .table import MIB, Line, Peer, size

Lines = Iterator[Line]

# What a node may hold beyond its containers' grants: its own code, compiled modules and buffers.
NODE_MARGIN = 128 * MIB


def start(bench: Bench) -> Lines:
    times, sizes = [], []
    for _ in range(bench.repeats):
        with tempfile.TemporaryDirectory(dir=bench.scratch) as state:
            options = ("--nodes", 3, "--state-dir", state, "--listen", "127.0.0.1:0", "--web", "127.0.0.1:0")
            began = time.perf_counter()
            with daemon(bench.nmhost, "--sandbox", *options) as process:
                times.append(time.perf_counter() - began)
                sizes.append(memory_of(process.pid, "VmRSS"))
    spark_time, spark_memory = bench.peers.spark("cluster-start")
    yield Line("three nodes, start to ready", statistics.median(times), spark_time, ahead=100)
    yield Line("three nodes, memory", statistics.median(sizes), spark_memory, unit=size, ahead=10)


def small_job(name: str, title: str, ahead: float, bench: Bench) -> Lines:
    ours = bench.median(partial(bench.example, bench.cluster, name))
    yield Line(title, ours.seconds, bench.peers.spark(name)[0], ours.answer, ahead=ahead)


def data_job(name: str, ahead: float, within: float | None, bench: Bench) -> Lines:
    data.warm(name)
    with bench.cluster.watch() as usage:
        ours = bench.median(partial(bench.example, bench.cluster, name))
    spark_time, spark_memory = bench.peers.spark(name)
    yield Line(name, ours.seconds, spark_time, ours.answer, ahead=ahead)
    if native := bench.peers.native(name):
        yield Line(name, ours.seconds, native, ours.answer, within=within)
    title = f"{name}, node's memory (and {size(usage.blocks)} of blocks)"
    yield Line(title, usage.memory, spark_memory, unit=size, ahead=4)


def plain(bench: Bench) -> Lines:
    def once(text: Path, right: str) -> Checked:
        options = (*job_options(), "--dir", text.parent)
        finished = bench.cluster.run("submit", *options, bench.guests / "plain.wasm", text)
        answer = find(r"(\d+) words", finished.stdout)
        return Checked(finished.seconds, data.expect("the plain job", answer, right))

    line = bench.scratch / "line.txt"
    line.write_text("this compiles the module\n")
    once(line, "3")
    data.warm("wordcount")
    # Neither of the job's dull words is among the input's.
    ours = bench.median(partial(once, data.input_of("wordcount"), data.ANSWERS["wordcount"].split("/")[0]))
    spark = bench.peers.spark("wordcount")[0]
    yield Line("word count on owned strings", ours.seconds, spark, ours.answer, ahead=2.5)


def table(bench: Bench) -> Lines:
    first_actions = []

    def once(megabytes: int) -> Checked:
        output = bench.cluster.run("submit", *job_options(), bench.guests / "table.wasm", megabytes).stdout
        answer = data.check("the job with a table", "jobs", find(r"\A(\d+) in", output))
        first_actions.extend([float(find(r"after ([\d.]+) s", output))] if megabytes else [])
        return Checked(float(find(r"in ([\d.]+) s", output)), answer)

    without, holding = (bench.median(partial(once, megabytes)) for megabytes in (0, 500))
    peer = Peer("no table", without.seconds)
    yield Line("jobs 1000, holding 500 MB", holding.seconds, peer, holding.answer, within=3)
    yield Line("the first action, with 500 MB", statistics.median(first_actions))


def scaling(bench: Bench) -> Lines:
    words = data.tenth_of(data.input_of("wordcount"), bench.scratch)
    data.warm("wordcount")
    tenths: tuple[tuple[str, Path | int, str], ...] = (
        ("tasks", 2000, "2000"),
        ("jobs", 100, "200"),
        ("wordcount", words, data.count_words(words)),
    )
    for name, argument, right in tenths:
        tenth = bench.median(partial(bench.example, bench.cluster, name, argument, right))
        whole = bench.median(partial(bench.example, bench.cluster, name))
        yield Line(
            f"{name}, ten times the work",
            whole.seconds,
            Peer("a tenth", tenth.seconds),
            whole.answer,
            within=12,
        )


def spill(bench: Bench) -> Lines:
    options, grants, whole = job_options("64m", "64m"), 3 * 64 * MIB, data.input_of("sort")
    tenth = data.tenth_of(whole, bench.scratch)
    data.warm("sort")

    def once(cluster: Cluster, operator: str, records: Path) -> Checked:
        if operator == "sort":
            return bench.example(cluster, "sort", records, data.digest_sorted(records), options)
        module = bench.guests / "one_key.wasm"
        finished = cluster.run("submit", *options, "--dir", records.parent, module, operator, records)
        return Checked(
            finished.seconds, data.expect(operator, finished.stdout.strip(), data.weigh_lines(records))
        )

    for operator, title in (("sort", "sort"), ("group", "group of one key"), ("join", "join of one key")):
        with bench.new_cluster() as cluster:
            # This one compiles the module.
            once(cluster, operator, tenth)
            with cluster.watch() as less:
                small = bench.median(partial(once, cluster, operator, tenth))
            with cluster.watch() as usage:
                large = bench.median(partial(once, cluster, operator, whole))
        peer = Peer("a tenth", small.seconds)
        yield Line(f"{title} in 64 MiB executors", large.seconds, peer, large.answer, within=12)
        title, check = (
            f"its node's memory (and {size(usage.blocks)} of blocks)",
            f"a tenth: {size(less.memory)}",
        )
        yield Line(
            title, usage.memory, Peer("grants and margin", grants + NODE_MARGIN), check, unit=size, within=1
        )


def shell_options(bench: Bench, containers: int, program: str) -> list[Word]:
    return ["--num-containers", containers, "--container-memory", "16m", bench.guests / f"{program}.wasm"]


def containers(bench: Bench) -> Lines:
    count = 10_000
    with bench.new_cluster() as cluster:
        cluster.run("shell", *shell_options(bench, 1, "empty"))
        options = shell_options(bench, count, "empty")
        ours = bench.median(lambda: Checked(cluster.run("shell", *options).seconds, "all exited with 0"))
        latency = cluster.node_status()["median_start_micros"] / 1e6
    yield Line(f"{count} empty containers", ours.seconds, bench.peers.xargs(count), ours.answer, ahead=1)
    yield Line("start request to first instruction", latency)


def sleepers(bench: Bench) -> Lines:
    count = 8000
    with bench.new_cluster(cores=count + 1, memory="256g") as cluster:
        cluster.run("shell", *shell_options(bench, 1, "empty"))
        before = memory_of(cluster.node_pid, "VmRSS")
        command = cluster.command("shell", *shell_options(bench, count, "sleeper"))
        with tempfile.TemporaryFile("w+") as log, running(*command, limit=120, stderr=log.fileno()) as shell:
            assert shell.stdout
            awake = {shell.stdout.readline() for _ in range(count)}
            each = (memory_of(cluster.node_pid, "VmRSS") - before) / count
            if awake != {f"{number + 1}\n" for number in range(count)}:
                log.seek(0)
                raise Failure(
                    f"only {len(awake - {''})} of {count} containers started:\n{log.read()[-3000:]}"
                )
    title = f"{count} sleeping containers, memory of each"
    yield Line(title, each, Peer("limit", 256 << 10), f"{count} distinct ids", unit=size, within=1)


@dataclass(frozen=True)
class Row:
    measure: Callable[[Bench], Lines]
    # The workload that Spark must run for it.
    spark: str | None = None
    needs_data: bool = False


ROWS = {
    "start": Row(start, "pi"),
    "first": Row(first_runs.from_source, "pi"),
    "edit": Row(first_runs.edit),
    "installed": Row(first_runs.installed),
    "pi": Row(partial(small_job, "pi", "pi, submit to exit", 100), "pi"),
    "tasks": Row(partial(small_job, "tasks", "tasks 20000", 20), "tasks"),
    "jobs": Row(partial(small_job, "jobs", "jobs 1000", 20), "jobs"),
    "wordcount": Row(partial(data_job, "wordcount", 4, 1.5), "wordcount", needs_data=True),
    "plain": Row(plain, "wordcount", needs_data=True),
    "sort": Row(partial(data_job, "sort", 5, None), "sort", needs_data=True),
    "pagerank": Row(partial(data_job, "pagerank", 30, None), "pagerank", needs_data=True),
    "kmeans": Row(partial(data_job, "kmeans", 4, 1.25), "kmeans", needs_data=True),
    "table": Row(table),
    "shuffle": Row(shuffle.shuffle),
    "sections": Row(shuffle.sections),
    "scaling": Row(scaling, needs_data=True),
    "spill": Row(spill, needs_data=True),
    "small-files": Row(files.small_files),
    "readers": Row(files.readers),
    "partitions": Row(partitions.partitions, "partitions"),
    "tpch": Row(sql.tpch),
    "tpch-10": Row(sql.tpch_at_ten),
    "pyspark": Row(sql.pyspark),
    "containers": Row(containers),
    "sweep": Row(programs.sweep),
    "pipe": Row(programs.pipe),
    "sleepers": Row(sleepers),
    "scheduler": Row(sharing.scheduler),
    "tenants": Row(sharing.tenants),
    "share": Row(sharing.share),
    "standby": Row(recovery.standby),
    "lost-node": Row(recovery.lost_node, needs_data=True),
}
