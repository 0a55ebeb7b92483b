"""The inputs, and the answers that every engine must give for them."""

import functools
import hashlib
import itertools
import os
from pathlib import Path

from .commands import Failure, run

CACHE = Path(
    os.environ.get("PEER_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nmhost-peer")
).resolve()
DATA = CACHE / "data"

INPUTS = {"wordcount": "words.txt", "sort": "records.txt", "pagerank": "edges.txt", "kmeans": "points.txt"}
LINES = {"words.txt": 8_000_000, "records.txt": 5_000_000}
ANSWERS = {
    "tasks": "20000",
    "jobs": "2000",
    "wordcount": "199999/80000000",
    "pagerank": "496738.9",
    "kmeans": "127974.7",
    "partitions": "10000000/45000000",
}


def input_of(workload: str) -> Path:
    return DATA / INPUTS[workload]


def warm(workload: str) -> None:
    """Reads the input, so that no engine pays for the disk."""
    if workload in INPUTS:
        with input_of(workload).open("rb") as file:
            while file.read(1 << 20):
                pass


def tenth_of(whole: Path, folder: Path) -> Path:
    tenth = folder / f"tenth-{whole.name}"
    with whole.open("rb") as source, tenth.open("wb") as target:
        target.writelines(itertools.islice(source, LINES[whole.name] // 10))
    return tenth


def count_words(text: Path) -> str:
    words = text.read_bytes().split()
    return f"{len(set(words))}/{len(words)}"


@functools.cache
def weigh_lines(text: Path) -> str:
    """How many lines there are, and the sum of their bytes."""
    content = text.read_bytes()
    lines = content.count(b"\n")
    return f"{lines}/{sum(content) - lines * 10}"


@functools.cache
def digest_sorted(text: Path) -> str:
    return run("bash", "-o", "pipefail", "-c", 'LC_ALL=C sort "$0" | sha256sum', text).stdout.split()[0]


def digest_parts(folder: Path) -> str:
    digest = hashlib.sha256()
    for part in sorted(folder.glob("part-*")):
        digest.update(part.read_bytes())
    return digest.hexdigest()


def expect(who: str, answer: str, right: str) -> str:
    if answer != right:
        raise Failure(f"{who} answered {answer!r}, and the right answer is {right!r}")
    return answer


def check(who: str, workload: str, answer: str) -> str:
    """Gives the answer back, if it is right for the whole input."""
    if workload == "pi":
        # Six standard deviations of a million samples.
        close = answer.replace(".", "", 1).isdigit() and abs(float(answer) - 3.14159) < 0.01
        return expect(who, answer, answer if close else "about 3.14")
    return expect(who, answer, digest_sorted(input_of("sort")) if workload == "sort" else ANSWERS[workload])
