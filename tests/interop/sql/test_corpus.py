"""Each case of the corpus gives Spark's answer or is refused by name. As a command, it runs any of them."""

import argparse
import re
import sys
import unittest
from collections import Counter

from cases import Answer, Case, answers_of, cases_of, topics
from engine import start_engine
from verdicts import Kind, Verdict, run_cases

# Raise it as refusals become answers, so that they cannot turn back unnoticed.
LEAST_SAME = 1200


def recorded(pattern: str = "") -> dict[Case, Answer]:
    chosen = {}
    for topic in topics():
        answers = answers_of(topic)
        for case in cases_of(topic):
            if re.search(pattern, f"{case.place} {case.line}", re.IGNORECASE):
                if case.line not in answers:
                    raise LookupError(f"{case.place} has no answer of Spark's: run tests/interop/sql/record")
                chosen[case] = answers[case.line]
    return chosen


def check(answers: dict[Case, Answer]) -> dict[Case, Verdict]:
    with start_engine() as engine:
        return dict(run_cases(engine, answers))


def count_same(verdicts: dict[Case, Verdict]) -> int:
    return sum(verdict.kind in (Kind.SAME, Kind.OTHER_NAME) for verdict in verdicts.values())


def summary(verdicts: dict[Case, Verdict]) -> str:
    counts = Counter(verdict.kind for verdict in verdicts.values())
    return (
        f"corpus: {len(verdicts)} cases, {count_same(verdicts)} same "
        f"({counts[Kind.OTHER_NAME]} of them expressions with another column name), "
        f"{counts[Kind.BOTH_FAIL]} fail in both, {counts[Kind.REFUSED]} refused, "
        f"{counts[Kind.DIFFERENT]} DIFFERENT"
    )


def listing(verdicts: dict[Case, Verdict], kind: Kind) -> list[str]:
    return [
        f"{kind.value} {case.place}: {case.line}" + (verdict.detail and f"\n    {verdict.detail}")
        for case, verdict in verdicts.items()
        if verdict.kind is kind
    ]


class CorpusTest(unittest.TestCase):
    def test_no_answer_differs_from_sparks(self) -> None:
        verdicts = check(recorded())
        print(summary(verdicts))
        if differences := listing(verdicts, Kind.DIFFERENT):
            self.fail("\n".join(["", *differences]))
        self.assertGreaterEqual(count_same(verdicts), LEAST_SAME)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="REGEX", help="matched in a case's file:line and text")
    parser.add_argument("--list", action="append", choices=[kind.value for kind in Kind], help="DIFFERENT")
    options = parser.parse_intermixed_args()
    if not (answers := recorded("|".join(options.patterns))):
        parser.error("no case matches")
    verdicts = check(answers)
    for kind in map(Kind, options.list or [Kind.DIFFERENT.value]):
        sys.stdout.writelines(f"{line}\n" for line in listing(verdicts, kind))
    print(summary(verdicts))
    return 1 if listing(verdicts, Kind.DIFFERENT) else 0


if __name__ == "__main__":
    sys.exit(main())
