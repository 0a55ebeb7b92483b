"""The cases in `corpus/`, and what Spark answered.

A line of `expressions/TOPIC.txt` is what follows SELECT, and one of `queries/TOPIC.txt` is a whole query.
A line may start with `[ZONE]`, the session's time zone for it. `TOPIC.jsonl` has Spark's answers.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from session import Row
from sql_text import order_by

CORPUS = Path(__file__).resolve().parent / "corpus"

# Has `case`, and then `error` or else `names`, `types` and `rows`.
Answer = dict[str, Any]


@dataclass(frozen=True)
class Case:
    place: str
    line: str
    is_expression: bool

    @property
    def zone(self) -> str | None:
        match = re.match(r"\[(\S+)\] ", self.line)
        return match[1] if match else None

    @property
    def sql(self) -> str:
        text = self.line.partition(" ")[2] if self.zone else self.line
        return f"SELECT {text}" if self.is_expression else text

    def in_order(self, rows: list[Row]) -> list[Row]:
        return rows if order_by(self.sql) else sorted(rows, key=json.dumps)


def lines_of(file: Path) -> list[tuple[int, str]]:
    lines = enumerate(file.read_text(encoding="utf-8").split("\n"), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def views() -> list[str]:
    return [line for _, line in lines_of(CORPUS / "views.txt")]


def topics() -> list[Path]:
    return sorted(CORPUS.glob("*/*.txt"))


def cases_of(topic: Path) -> list[Case]:
    name, is_expression = topic.relative_to(CORPUS), topic.parent.name == "expressions"
    return [Case(f"{name}:{number}", line, is_expression) for number, line in lines_of(topic)]


def answers_of(topic: Path) -> dict[str, Answer]:
    """By the case's line."""
    file = topic.with_suffix(".jsonl")
    answers = [json.loads(line) for _, line in lines_of(file)] if file.exists() else []
    return {answer["case"]: answer for answer in answers}
