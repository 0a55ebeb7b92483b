"""Replays the queries of DataFusion's logic tests in one instance and as stages of forks, and compares them.

First it checks the Rust API, which the same job has.

Usage: logic_tests.py JOB [FILE_REGEX]    JOB is the module of the crate in `job`, or a native build of it.

Tables that the tests read from files are not in their package, so the queries of those do not run.
"""

import json
import math
import re
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from engine import DATA, ENVIRONMENT, NMHOST

PACKAGE, VERSION = "datafusion-sqllogictest", "55.2.0"
SECONDS_FOR_A_FILE = 240
# What these give may differ between two runs.
# Our planner lacks DataFusion's clock and its registry of functions, and a shuffle carries no nested
# dictionary. A constant that fails is an error even over no rows, as in Spark.
ONLY_DATAFUSIONS = re.compile(
    r"on a simplified \w+\(\)|dictionary-of-dictionary|no UDAF named|CreateMemoryTable|APPROX_MEDIAN|\(3/0\)"
)
UNSTABLE = re.compile(r"\b(random|rand|uuid|now|current_time\w*|approx_\w+|shuffle)\s*\(", re.IGNORECASE)
DEPENDS_ON_ORDER = re.compile(
    r"\b(limit|offset|distinct on|array_agg|string_agg|(first|last|nth|any)_value|over)\b", re.IGNORECASE
)

Rows = list[list[str]]


def files() -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as outside:
        subprocess.run(
            ["cargo", "info", "--quiet", f"{PACKAGE}@{VERSION}"], cwd=outside, check=True, capture_output=True
        )
    with tarfile.open(
        next(Path.home().glob(f".cargo/registry/cache/*/{PACKAGE}-{VERSION}.crate"))
    ) as archive:
        for member in archive:
            if member.name.endswith(".slt") and (file := archive.extractfile(member)):
                yield member.name.partition("test_files/")[2], file.read().decode()


def statements(text: str) -> list[tuple[bool, str]]:
    """Whether each is a query, and its text. Those that are meant to fail, and settings, are left out."""
    found = []
    for block in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n", "", text)):
        head, _, body = block.strip().partition("\n")
        sql = body.partition("\n----")[0]
        is_left_out = "error" in head or re.match(
            r"\s*(re)?set\s|\s*copy\s|\s*create.*external", sql, re.IGNORECASE
        )
        if head.startswith(("statement", "query")) and sql and not is_left_out:
            found.append((bool(re.match(r"[\s(]*(select|with|values)\b", sql, re.IGNORECASE)), sql))
    return found


def rounded(rows: Rows) -> Rows:
    """Sums of doubles depend on how the rows are divided."""

    def cell(text: str) -> str:
        is_float = re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", text) and math.isfinite(float(text))
        return f"{float(text) if abs(float(text)) > 1e-12 else 0:.9g}" if is_float else text

    return [[cell(text) for text in row] for row in rows]


def verdict(sql: str, alone: Rows, forked: dict[str, Rows], keys: list[Rows] | None) -> str:
    if "Ok" not in forked:
        return (
            "refused, and not in Spark's dialect"
            if ONLY_DATAFUSIONS.search(str(forked) + sql)
            else "FAILS in forks"
        )
    one, other = rounded(alone), rounded(forked["Ok"])
    if one == other:
        return "same"
    if UNSTABLE.search(sql):
        return "unstable"
    if keys and rounded(keys[0]) != rounded(keys[1]):
        return "DIFFERENT in its order"
    if sorted(one) == sorted(other):
        return "same, in another order where that is free"
    if len(one) == len(other) and DEPENDS_ON_ORDER.search(sql):
        return "as many rows, whose choice or content depends on an order that is free"
    return "DIFFERENT"


def launcher(job: Path) -> list[str | Path]:
    return (
        [NMHOST, "submit", "--master", "local[2]", "--dir-rw", DATA, job] if job.suffix == ".wasm" else [job]
    )


def replay(job: Path, name: str, todo: list[tuple[bool, str]]) -> Iterator[str]:
    """A query that ends the driver is skipped, and the rest get another."""
    first, script = 0, DATA / "logic.json"
    while first < len(todo):
        script.write_text(json.dumps(todo))
        command: list[str | Path] = ["timeout", str(SECONDS_FOR_A_FILE), *launcher(job)]
        done = subprocess.run([*command, "logic", script, str(first)], capture_output=True, env=ENVIRONMENT)
        events = [
            json.loads(line)
            for line in done.stdout.splitlines()
            if line.startswith(b"{") and line.endswith(b"}")
        ]
        for event in (event for event in events if "ended" in event):
            found = verdict(sql := todo[event["ended"]][1], event["alone"], event["forked"], event["keys"])
            if not found.startswith(("same", "unstable", "refused")):
                print(f"{name}: {found}: {' '.join(sql.split())[:400]}")
                print(
                    f"    alone:  {str(event['alone'])[:300]}\n    forked: {str(event['forked'])[:300]}",
                    flush=True,
                )
            yield found
        if done.returncode == 0 or not events:
            return
        last = events[-1]
        number = last.get("began", last.get("forking", last.get("ended")))
        if "forking" in last:
            print(f"{name}: ends the driver: {todo[number][1][:300]}\n    {done.stderr.decode()[-300:]}")
        yield (
            "FAILS in forks, and ends the driver" if "forking" in last else "ends the driver in one instance"
        )
        todo[number], first = (False, "SELECT 1"), max(first, number + 1)


def main() -> int:
    job, pattern = Path(sys.argv[1]).resolve(), "".join(sys.argv[2:])
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        subprocess.run([*launcher(job), "api", folder], check=True, env=ENVIRONMENT)
    for name, text in files():
        if re.search(pattern, name):
            counts.update(replay(job, name, statements(text)))
    for found, count in counts.most_common():
        print(f"{count:>6} {found}")
    return 1 if any(found.startswith(("FAILS", "DIFFERENT")) for found in counts) else 0


if __name__ == "__main__":
    sys.exit(main())
