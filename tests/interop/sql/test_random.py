"""Random queries give DuckDB's answers, however they are split. As a command, it runs any seeds."""

import argparse
import sys
import unittest
from collections import defaultdict
from collections.abc import Iterable, Sequence

import random_queries
import random_tables
from engine import Engine, start_engine
from expected import count_rows, difference
from oracle import Oracle, spark_views
from session import run_statements

QUICK_COUNT = 200
MANY_TASKS = "SET spark.sql.nmhost.taskBytes=1"
NO_BROADCASTS = "SET spark.sql.autoBroadcastJoinThreshold=-1"
MODES = {
    "single": ["SET spark.sql.nmhost.singleTask=true"],
    "broadcast": [MANY_TASKS],
    "shuffle": [MANY_TASKS, NO_BROADCASTS],
    "sort-merge": [MANY_TASKS, NO_BROADCASTS, "SET spark.sql.join.preferSortMergeJoin=true"],
}


def check(engine: Engine, seeds: Sequence[int], modes: Iterable[str]) -> list[str]:
    folder, queries = random_tables.generate(), list(map(random_queries.query, seeds))
    expected = list(map(Oracle(folder).expect, queries))
    problems: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for mode in modes:
        results = run_statements(engine, [*MODES[mode], *spark_views(folder)], queries)
        for seed, result, right in zip(seeds, results, expected, strict=True):
            if problem := difference(result, right):
                problems[seed][problem].append(mode)
    empty = sum(not count_rows(right) for right in expected)
    print(f"random: {len(seeds)} queries ({empty} with no rows), {len(problems)} differ")
    return [
        f"seed {seed}: {random_queries.query(seed)}"
        + "".join(f"\n    {', '.join(where)}: {problem}" for problem, where in problems[seed].items())
        for seed in sorted(problems)
    ]


class RandomTest(unittest.TestCase):
    def test_every_mode_gives_duckdbs_answers(self) -> None:
        with start_engine() as engine:
            if differences := check(engine, range(QUICK_COUNT), MODES):
                self.fail("\n".join(["", *differences]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, metavar="SEED", help="in place of --first and --count")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=QUICK_COUNT)
    parser.add_argument("--mode", action="append", choices=MODES, help="all by default")
    parser.add_argument("--show", action="store_true", help="print a script of the queries, and run nothing")
    options = parser.parse_intermixed_args()
    seeds = options.seeds or range(options.first, options.first + options.count)
    if options.show:
        setup = [*(MODES[options.mode[0]] if options.mode else []), *spark_views(random_tables.generate())]
        print(*setup, *map(random_queries.query, seeds), sep=";\n", end=";\n")
        return 0
    with start_engine() as engine:
        differences = check(engine, seeds, options.mode or MODES)
    sys.stdout.writelines(f"{line}\n" for line in differences)
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
