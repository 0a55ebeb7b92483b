"""The rows about reading files. They make their own input."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import data
from .bench import Bench, Checked, job_options
from .commands import Finished, Word, build_guests, run
from .table import Line, Peer

ORDERS = 4_000_000
SMALL_FILES = 10_000


def rate(value: float) -> str:
    return f"{value / 1e6:.0f} MB/s"


def small_files(bench: Bench) -> Iterator[Line]:
    folder = bench.scratch / "small-files"
    many, one = folder / "many", folder / "one.txt"
    many.mkdir(parents=True)
    texts = [
        "".join(f"line {line} of file {number % 100}\n" for line in range(50))
        for number in range(SMALL_FILES)
    ]
    for number, text in enumerate(texts):
        (many / f"{number:05}.txt").write_text(text)
    one.write_text("".join(texts))

    right = data.count_words(one)
    ours, single = (
        bench.median(partial(bench.example, bench.cluster, "wordcount", path, right)) for path in (many, one)
    )
    command = ("bash", "-c", 'cd "$0" && cat -- * >/dev/null', many)
    cat = bench.median(lambda: Checked(run(*command).seconds, ""))
    peer = Peer(f"3 x cat ({cat.seconds * 1e3:.0f} ms) + one file", 3 * cat.seconds + single.seconds)
    yield Line(f"wordcount of {SMALL_FILES} small files", ours.seconds, peer, ours.answer, within=1)
    shutil.rmtree(folder)


def readers(bench: Bench) -> Iterator[Line]:
    module, folder = build_guests("nmhost-formats-job") / "nmhost-formats-job.wasm", bench.scratch / "readers"
    folder.mkdir()

    def job(*words: Word) -> Finished:
        return bench.cluster.run("submit", *job_options(), "--dir-rw", folder, module, *words)

    def total(reader: str, orders: Path, right: int) -> Checked:
        finished = job("total", reader, orders)
        return Checked(
            finished.seconds, data.expect(f"the {reader} reader", finished.stdout.strip(), str(right))
        )

    sizes: dict[str, int] = {}
    for form in ("json", "json.gz", "json.zst", "json.bz2", "csv", "csv.gz", "parquet", "objects"):
        orders, (name, _, packing) = folder / form, form.partition(".")
        job("orders", ORDERS, form, orders)
        # A compressed file counts as the text that it holds.
        size = sizes.setdefault(name, sum(part.stat().st_size for part in orders.iterdir()))
        runs = [("text", ORDERS)] if name == "json" else []
        runs += [] if name == "json" and packing else [(name, ORDERS // 10 * sum(range(10)))]
        for reader, right in runs:
            ours = bench.median(partial(total, reader, orders, right))
            millions = ORDERS / ours.seconds / 1e6
            title = f"reading {reader}{packing and ' in .'}{packing}, {millions:.1f} M records/s"
            yield Line(title, size / ours.seconds, check=ours.answer, unit=rate)
            if reader == form != "objects" and (native := bench.peers.native(f"{form}:{orders}", str(right))):
                yield Line(f"reading {form}", ours.seconds, native, ours.answer, within=1.5)
        shutil.rmtree(orders)
