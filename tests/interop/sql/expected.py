"""What a query may rightly return, and how a result differs from that."""

import math
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from session import Result, Row

Values = tuple[Any, ...]

FLOAT_ERROR = 1e-9
# Spark rounds a quotient or an average of decimals to at least so many places. DuckDB gives a float.
LEAST_SCALE = 6


@dataclass(frozen=True)
class Ties:
    """Rows that the ORDER BY does not tell apart. Any `count` of them are right, in any order."""

    count: int
    rows: list[Values]


Expected = list[Ties]


def count_rows(expected: Expected) -> int:
    return sum(ties.count for ties in expected)


def tied(keys: Values, others: Values) -> bool:
    for key, other in zip(keys, others, strict=True):
        if key != other:
            return isinstance(key, float) and isinstance(other, float) and math.isclose(key, other)
    return True


def group_ties(rows: list[Values], keys: list[Values], offset: int, limit: int | None) -> Expected:
    """Takes all the rows in order, with their sort keys, as if there were no LIMIT."""
    end = len(rows) if limit is None else offset + limit
    starts = [place for place in range(len(rows)) if not place or not tied(keys[place - 1], keys[place])]
    return [
        Ties(count, rows[start:stop])
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False)
        if (count := min(stop, end) - max(start, offset)) > 0
    ]


def number(text: str | None) -> Decimal | None:
    try:
        return Decimal(text or "")
    except InvalidOperation:
        return None


def same_value(text: str | None, right: Any) -> bool:
    if text is None or right is None:
        return text is right
    if isinstance(right, bool):
        return text == str(right).lower()
    if isinstance(right, int | Decimal):
        return number(text) == right
    if isinstance(right, float):
        ours = number(text)
        if ours is None or not ours.is_finite():
            return False
        scale = -int(ours.as_tuple().exponent)
        rounding = 0.501 * 10.0**-scale if scale >= LEAST_SCALE else 0
        return abs(float(ours) - right) <= rounding + FLOAT_ERROR * abs(right)
    return text == str(right)


def show(row: Row | Values) -> str:
    return "|".join("NULL" if value is None else str(value) for value in row)


def unmatched(rows: list[Row], ties: Ties) -> tuple[list[Row], list[Values]]:
    """The rows that are not among the ties, and the ties that are left."""
    # Only rows that agree in their integers and texts are compared, or large results would take too long.
    exact = [
        place
        for place, column in enumerate(zip(*ties.rows, strict=True))
        if all(type(value) in (int, str, type(None)) for value in column)
    ]
    left: dict[str, list[Values]] = defaultdict(list)
    for right in ties.rows:
        left[show([right[place] for place in exact])].append(right)
    wrong = []
    for row in rows:
        near = left[show([row[place] for place in exact])]
        match = next((right for right in near if all(map(same_value, row, right))), None)
        if match is None:
            wrong.append(row)
        else:
            near.remove(match)
    return wrong, [right for near in left.values() for right in near]


def difference(result: Result, expected: Expected) -> str | None:
    if result.error:
        return result.failure()
    if expected and (widths := {len(row) for row in result.rows} - {len(expected[0].rows[0])}):
        return f"{min(widths)} columns, not {len(expected[0].rows[0])}"
    problems, start = [], 0
    if len(result.rows) != count_rows(expected):
        problems.append(f"{len(result.rows)} rows, not {count_rows(expected)}")
    for ties in expected:
        rows = result.rows[start : start + ties.count]
        wrong, left = unmatched(rows, ties)
        if wrong or len(rows) < ties.count:
            instead = f"has {show(wrong[0])} and " if wrong else ""
            problems.append(f"from row {start + 1} it {instead}lacks {show(left[0])}")
            break
        start += ties.count
    return "; ".join(problems) or None
