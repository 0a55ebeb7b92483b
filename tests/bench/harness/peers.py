"""What nmhost is measured against: Spark, native Rust and xargs."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from . import data
from .commands import BENCH, note, run
from .table import MIB, Peer

# The workloads that Spark runs in two forms, with the label of each.
FORMS = {
    "wordcount": {"wordcount": "Spark RDD", "wordcount-sql": "Spark SQL"},
    "sort": {"sort": "Spark RDD", "sort-sql": "Spark SQL"},
    "partitions": {"partitions": "Spark", "partitions-shuffled": "Spark with repartition"},
}


def prepare() -> None:
    note("installing Spark and writing the inputs, unless that has been done")
    run(BENCH / "peer" / "spark", limit=3600)


def mebibytes(text: str) -> float:
    return float(text.removesuffix("MiB")) * MIB


@dataclass
class Peers:
    """With no repeats, there are no peers."""

    spark_repeats: int
    repeats: int
    spark_runs: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))

    def run_spark(self, workloads: Iterable[str]) -> None:
        """One cluster serves all the workloads of a repeat, and gives `cluster-start` on the way."""
        forms = [form for workload in workloads for form in FORMS.get(workload, [workload])]
        for _ in range(self.spark_repeats if forms else 0):
            note(f"spark: {' '.join(forms)}")
            for line in run(
                "env", "LC_ALL=C", BENCH / "peer" / "spark", *forms, limit=7200
            ).stdout.splitlines():
                note(f"  {line}")
                form, seconds, answer, *rest = line.split()
                if form == "cluster-start":
                    self.spark_runs[form].append((float(seconds), mebibytes(answer)))
                    continue
                data.check(f"Spark's {form}", form.partition("-")[0], answer)
                more = dict(pair.split("=") for pair in rest)
                timed = more["whole"] if form == "pi" else seconds
                self.spark_runs[form].append((float(timed), mebibytes(more["executors"])))

    def spark(self, workload: str) -> tuple[Peer | None, Peer | None]:
        """The time and the memory of the faster form."""
        labels = FORMS.get(workload, {workload: "Spark"})
        medians = [
            (statistics.median(run[0] for run in runs), statistics.median(run[1] for run in runs), label)
            for form, label in labels.items()
            if (runs := self.spark_runs[form])
        ]
        if not medians:
            return None, None
        seconds, memory, label = min(medians)
        return Peer(label, seconds), Peer(label, memory)

    def native(self, workload: str, right: str | None = None) -> Peer | None:
        if not self.repeats:
            return None
        lines = run(BENCH / "peer" / "native", *[workload] * self.repeats).stdout.splitlines()
        for line in lines:
            who, answer = f"native {workload}", line.split()[-1]
            data.check(who, workload, answer) if right is None else data.expect(who, answer, right)
        return Peer("native", statistics.median(float(line.split()[-2]) for line in lines))

    def xargs(self, count: int) -> Peer | None:
        times = [
            run("sh", "-c", f"seq {count} | xargs -P2 -n1 /bin/true").seconds for _ in range(self.repeats)
        ]
        return Peer("xargs", statistics.median(times)) if times else None
