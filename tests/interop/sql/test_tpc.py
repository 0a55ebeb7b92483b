"""TPC-H and TPC-DS give DuckDB's answers. As a command, it runs any scale and any of the queries."""

import argparse
import sys
import unittest
from collections.abc import Sequence

import tpc
from engine import Engine, start_engine
from expected import count_rows, difference
from oracle import Oracle, spark_views
from session import run_statements

QUICK_SCALES = {"tpch": "0.01", "tpcds": "0.1"}
MANY_TASKS = ["spark.sql.nmhost.taskBytes=1", "spark.sql.autoBroadcastJoinThreshold=-1"]


def check(
    engine: Engine, suite: str, scale: str, settings: Sequence[str] = (), names: Sequence[str] = ()
) -> list[str]:
    folder, texts = tpc.generate(suite, scale), tpc.queries(suite)
    queries = {name: texts[name] for name in names or texts}
    expected = list(map(Oracle(folder).expect, queries.values()))
    setup = [*(f"SET {setting}" for setting in settings), *spark_views(folder)]
    results = run_statements(engine, setup, list(queries.values()))
    differences = [
        f"{suite} {name}: {problem}"
        for name, result, right in zip(queries, results, expected, strict=True)
        if (problem := difference(result, right))
    ]
    empty = sum(not count_rows(right) for right in expected)
    title = " ".join([suite, scale, *settings])
    print(f"{title}: {len(queries)} queries ({empty} with no rows), {len(differences)} differ")
    return differences


class TpcTest(unittest.TestCase):
    def assert_right(self, suite: str, settings: Sequence[str] = ()) -> None:
        with start_engine() as engine:
            if differences := check(engine, suite, QUICK_SCALES[suite], settings):
                self.fail("\n".join(["", *differences]))

    def test_tpch(self) -> None:
        self.assert_right("tpch")

    def test_tpch_in_many_tasks_without_broadcasts(self) -> None:
        self.assert_right("tpch", MANY_TASKS)

    def test_tpcds(self) -> None:
        self.assert_right("tpcds")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=QUICK_SCALES)
    parser.add_argument("names", nargs="*", metavar="QUERY", help="such as q3 or q14a; all by default")
    parser.add_argument("--scale", help=f"by default {QUICK_SCALES}")
    parser.add_argument("--executor-memory", default="1g", metavar="SIZE")
    parser.add_argument("--conf", action="append", default=[], metavar="KEY=VALUE", help="given with SET")
    parser.add_argument("--many-tasks", action="store_true", help="and no broadcasts")
    parser.add_argument("--show", action="store_true", help="print a script of the queries, and run nothing")
    options = parser.parse_intermixed_args()
    scale, texts = options.scale or QUICK_SCALES[options.suite], tpc.queries(options.suite)
    if unknown := set(options.names) - set(texts):
        parser.error(f"there is no query {min(unknown)}")
    settings = (MANY_TASKS if options.many_tasks else []) + options.conf
    if options.show:
        setup = [
            *(f"SET {setting}" for setting in settings),
            *spark_views(tpc.generate(options.suite, scale)),
        ]
        print(*setup, *(texts[name] for name in options.names or texts), sep=";\n", end=";\n")
        return 0
    with start_engine(["--executor-memory", options.executor_memory]) as engine:
        differences = check(engine, options.suite, scale, settings, options.names)
    sys.stdout.writelines(f"{line}\n" for line in differences)
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
