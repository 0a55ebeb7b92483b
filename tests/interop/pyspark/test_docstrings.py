"""PySpark's own docstrings pass, or are refused by name. As a command, it runs any of them."""

import argparse
import doctest
import importlib
import os
import re
import sys
import tempfile
import time
import unittest
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession
from servers import ROOT, connect

MODULES = ["dataframe", "column", "group", "window", "readwriter", "catalog", "functions.builtin"]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.IGNORE_EXCEPTION_DETAIL
# The server's refusals, and the client's own of what needs a JVM.
REFUSAL = re.compile(
    r"\[(UNSUPPORTED_FEATURE|UNRESOLVED_ROUTINE|NOT_IMPLEMENTED|JVM_ATTRIBUTE_NOT_SUPPORTED)\]"
)
KNOWN = Path(__file__).with_name("differences.txt")
TABLE = ROOT / "docs/reference/pyspark-api.md"


@dataclass(frozen=True)
class Outcome:
    # `passes`, `refused`, `differs`, or the kind that differences.txt gives.
    kind: str
    detail: str = ""


class Runner(doctest.DocTestRunner):
    """Keeps the first example that fails. Later ones may fail only because of that."""

    first: Outcome | None = None

    def note(self, example: doctest.Example, got: str) -> None:
        kind = "refused" if REFUSAL.search(got) else "differs"
        if (
            self.first is None
            or (self.first.kind, kind) == ("refused", "differs")
            and "Error" not in got
            and "Exception" not in got
        ):
            self.first = Outcome(kind, f"{example.source}-- expected:\n{example.want}-- got:\n{got[-1500:]}")

    def report_failure(self, out: Any, test: doctest.DocTest, example: doctest.Example, got: str) -> None:
        self.note(example, got)

    def report_unexpected_exception(
        self, out: Any, test: doctest.DocTest, example: doctest.Example, exc_info: Any
    ) -> None:
        self.note(example, f"{exc_info[0].__name__}: {exc_info[1]}")


def docstrings(pattern: str) -> Iterator[doctest.DocTest]:
    for name in MODULES:
        for test in doctest.DocTestFinder().find(importlib.import_module(f"pyspark.sql.{name}")):
            test.name = test.name.removeprefix("pyspark.sql.")
            if test.examples and re.search(pattern, test.name):
                yield test


def known_differences() -> dict[str, str]:
    lines = (line.split(maxsplit=2) for line in KNOWN.read_text().splitlines() if line and line[0] != "#")
    return {name: kind for name, kind, *_ in lines}


def clean_up(spark: SparkSession) -> None:
    """So that an example that has failed halfway spoils no other."""
    spark.sql("RESET")
    spark.sql("USE default")
    for table in spark.sql("SHOW TABLES").collect():
        if not (spark.catalog.dropTempView(table.tableName) or table.isTemporary):
            is_view = spark.catalog.getTable(table.tableName).tableType == "VIEW"
            spark.sql(f"DROP {'VIEW' if is_view else 'TABLE'} {table.tableName}")


def run(pattern: str = "", url: str | None = None) -> dict[str, Outcome]:
    # The examples were written in this zone.
    os.environ["TZ"] = "America/Los_Angeles"
    time.tzset()
    warnings.simplefilter("ignore")
    outcomes, known = {}, known_differences()
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        nullcontext(url)
        if url
        else connect(Path(folder), "--conf", f"spark.sql.session.timeZone={os.environ['TZ']}") as server,
    ):
        tempfile.tempdir = folder
        spark = SparkSession.builder.remote(server).getOrCreate()
        for test in docstrings(pattern):
            test.globs["spark"] = spark
            (runner := Runner(optionflags=FLAGS)).run(test, out=lambda _: None)
            outcome = runner.first or Outcome("passes")
            outcomes[test.name] = (
                Outcome(known.get(test.name, "differs"), outcome.detail)
                if outcome.kind == "differs"
                else outcome
            )
            if runner.first or not test.name.startswith("functions"):
                clean_up(spark)
        spark.stop()
        tempfile.tempdir = None
    return outcomes


def summary(outcomes: dict[str, Outcome]) -> str:
    lines = []
    for module in [*MODULES, ""]:
        counts = Counter(outcome.kind for name, outcome in outcomes.items() if name.startswith(module))
        lines.append(
            f"{module or 'all'}: " + ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
        )
    return "\n".join(lines)


def table(outcomes: dict[str, Outcome]) -> str:
    text = (
        "# PySpark's API\n\n`tests/interop/pyspark/test_docstrings.py --write` makes this page, by running "
        "the examples in the docstrings of PySpark 4.2.\n"
        "A method is listed as refused if any of its examples is, so its usual forms may still work.\n"
        "[differences.txt](../../tests/interop/pyspark/differences.txt) says how the others differ.\n"
    )
    for module in MODULES:
        own = {
            name.removeprefix(f"{module}."): it.kind
            for name, it in outcomes.items()
            if name.startswith(module)
        }
        text += (
            f"\n## `pyspark.sql.{module.removesuffix('.builtin')}`\n\n| | Count | Names |\n|---|---|---|\n"
        )
        for title in ("passes", "refused", "differs"):
            names = [
                name
                for name, kind in own.items()
                if (kind if kind in ("passes", "refused") else "differs") == title
            ]
            listed = ", ".join(
                f"`{name.removeprefix('DataFrame.').removeprefix(module.title() + '.')}`" for name in names
            )
            text += f"| {title} | {len(names)} | {listed} |\n" if names else ""
    return text


class DocstringsTest(unittest.TestCase):
    def test_each_passes_or_is_refused_as_the_docs_say(self) -> None:
        outcomes = run()
        print(summary(outcomes))
        if differences := [f"{name}: {it.detail}" for name, it in outcomes.items() if it.kind == "differs"]:
            self.fail("\n".join(["", *differences]))
        # The page holds the count, so that it cannot fall unnoticed.
        self.maxDiff = None
        self.assertEqual(TABLE.read_text().split(", "), table(outcomes).split(", "))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="REGEX", help="matched in a docstring's name")
    parser.add_argument("--list", action="append", metavar="KIND", help="differs, by default")
    parser.add_argument("--remote", metavar="URL", help="another server, such as Spark's")
    parser.add_argument("--write", action="store_true", help=f"write {TABLE.relative_to(ROOT)}")
    options = parser.parse_intermixed_args()
    outcomes = run("|".join(options.patterns), options.remote)
    for name, outcome in outcomes.items():
        if outcome.kind in (options.list or ["differs"]):
            print(f"=== {name}: {outcome.kind}\n{outcome.detail}")
    print(summary(outcomes))
    if options.write:
        TABLE.write_text(table(outcomes))
    return 1 if any(outcome.kind == "differs" for outcome in outcomes.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
