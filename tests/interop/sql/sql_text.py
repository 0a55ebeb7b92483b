"""Finds the clauses of a query's outermost level."""

import re

QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""")


def outermost(sql: str) -> str:
    """The text with `_` for all that is in quotes or parentheses, so that positions stay."""
    depth, letters = 0, []
    for letter in QUOTED.sub(lambda match: "_" * len(match[0]), sql):
        depth -= letter == ")"
        letters.append("_" if depth else letter)
        depth += letter == "("
    return "".join(letters)


def find(pattern: str, sql: str) -> re.Match[str] | None:
    return re.search(pattern, outermost(sql), re.IGNORECASE)


def order_by(sql: str) -> re.Match[str] | None:
    return find(r"\border\s+by\b", sql)


def split_list(sql: str) -> list[str]:
    return [sql[item.start() : item.end()].strip() for item in re.finditer("[^,]+", outermost(sql))]
