"""Runs cases of the corpus, and sorts them by how they compare with Spark's answers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from cases import Answer, Case, views
from engine import Engine
from session import Result, run_statements

REFUSALS = ("UNSUPPORTED_FEATURE", "UNRESOLVED_ROUTINE")
# These are not how a statement should fail, even one that fails in Spark.
BREAKDOWNS = ("SESSION_ENDED", "BAD_OUTPUT")


class Kind(Enum):
    SAME = "same"
    OTHER_NAME = "other-name"  # The same, but for the column name of a bare expression.
    BOTH_FAIL = "both-fail"
    REFUSED = "refused"
    DIFFERENT = "DIFFERENT"


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    detail: str = ""


def contrast(what: str, ours: object, sparks: object) -> str:
    ours, sparks = (json.dumps(value, ensure_ascii=False)[:400] for value in (ours, sparks))
    return f"{what} {ours}, Spark {sparks}"


def judge(case: Case, spark: Answer, result: Result, described: Result) -> Verdict:
    if result.error in BREAKDOWNS:
        return Verdict(Kind.DIFFERENT, result.failure())
    if "error" in spark:
        if result.error:
            return Verdict(Kind.BOTH_FAIL, contrast("class", result.error, spark["error"]))
        return Verdict(Kind.DIFFERENT, contrast("rows", result.rows, spark["error"]))
    if result.error:
        return Verdict(
            Kind.REFUSED if result.error.startswith(REFUSALS) else Kind.DIFFERENT, result.failure()
        )
    if described.error:
        return Verdict(Kind.DIFFERENT, f"DESCRIBE QUERY: {described.failure()}")
    ours = {
        "rows": case.in_order(result.rows),
        "types": [column[1] for column in described.rows],
        # A result with no rows may have no header.
        "names": result.names or [column[0] or "" for column in described.rows],
    }
    problems = {part: contrast(part, ours[part], spark[part]) for part in ours if ours[part] != spark[part]}
    if case.is_expression and (name := problems.pop("names", None)) and not problems:
        return Verdict(Kind.OTHER_NAME, name)
    return Verdict(Kind.DIFFERENT, "; ".join(problems.values())) if problems else Verdict(Kind.SAME)


def statements_of(case: Case) -> list[str]:
    both = [case.sql, f"DESCRIBE QUERY {case.sql}"]
    zone = "SET spark.sql.session.timeZone="
    return [zone + case.zone, *both, zone + "UTC"] if case.zone else both


def run_cases(engine: Engine, answers: dict[Case, Answer]) -> Iterator[tuple[Case, Verdict]]:
    statements = [statement for case in answers for statement in statements_of(case)]
    results = iter(run_statements(engine, views(), statements))
    for case, spark in answers.items():
        own = [next(results) for _ in statements_of(case)]
        if case.zone:
            own = [own[0], own[0]] if own[0].error else own[1:3]
        yield case, judge(case, spark, *own)
