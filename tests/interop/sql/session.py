"""Runs many statements in one session, and tells their results apart."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engine import Engine

Row = list[str | None]

SESSION_ENDED = "SESSION_ENDED"
FIELD = re.compile(r'(?:"((?:[^"]|"")*)"|([^,"\r\n]*))(,|\r?\n)')
# A statement is followed by a query that marks stdout, and by a failure that marks stderr.
MARKS = "SELECT 'end_of_rows' AS end_of_rows;\nSELECT end_of_messages();\n"
STDOUT_MARK = re.compile(r"^end_of_rows\r?\nend_of_rows\r?\n", re.MULTILINE)
MESSAGE_START = re.compile(r"^(?=Error on line \d+:|Time taken:)", re.MULTILINE)


@dataclass(frozen=True)
class Result:
    names: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    # The class of the error, if the statement failed.
    error: str | None = None
    message: str = ""
    seconds: float | None = None

    def failure(self) -> str:
        return f"[{self.error}] {' '.join(self.message.split())[:300]}"


def parse_csv(text: str) -> list[Row]:
    """Python's reader cannot tell NULL from empty text."""
    rows: list[Row] = [[]]
    position = 0
    while position < len(text):
        if not (match := FIELD.match(text, position)):
            raise ValueError(f"not CSV: {text[position : position + 80]!r}")
        quoted, bare, end = match.groups()
        rows[-1].append(bare or None if quoted is None else quoted.replace('""', '"'))
        if end != ",":
            rows.append([])
        position = match.end()
    return [row for row in rows if row]


def result_of(output: str, messages: list[str]) -> Result:
    for message in messages:
        if error := re.match(r"Error on line \d+: (?:\[([\w.]+)\] ?)?(.*)", message):
            return Result(error=error[1] or "NO_CLASS", message=error[2])
    try:
        header, *rows = parse_csv(output) or [[]]
    except ValueError as error:
        return Result(error="BAD_OUTPUT", message=str(error))
    # The last time is the mark's.
    times = re.findall(r"^Time taken: ([\d.]+) seconds", "".join(messages), re.MULTILINE)[:-1]
    return Result([name or "" for name in header], rows, seconds=float(times[-1]) if times else None)


def parse_session(stdout: str, stderr: str) -> list[Result]:
    """The results of the statements that were run to their marks."""
    messages: list[list[str]] = [[]]
    for message in MESSAGE_START.split(stderr):
        if message.startswith("Error") and "end_of_messages" in message.partition("\n")[0]:
            messages.append([])
        else:
            messages[-1].append(message)
    return list(map(result_of, STDOUT_MARK.split(stdout)[:-1], messages[:-1]))


def run_statements(engine: Engine, setup: Sequence[str], statements: Sequence[str]) -> list[Result]:
    """A statement that ends its session fails, and the rest get a new one."""
    setup = ["SET hive.cli.errors.ignore=true", *setup]
    results: list[Result] = []
    while len(results) < len(statements):
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "script.sql")
            texts = (f"{statement};\n{MARKS}" for statement in [*setup, *statements[len(results) :]])
            script.write_text("".join(texts), encoding="utf-8")
            stdout, stderr = engine(script)
        parsed = parse_session(stdout, stderr)
        for statement, result in zip(setup, parsed, strict=False):
            if result.error:
                raise RuntimeError(f"{statement}: {result.failure()}")
        if len(parsed) < len(setup):
            raise RuntimeError(f"the session ended in `{setup[len(parsed)]}`:\n{stderr[-3000:]}")
        results += parsed[len(setup) :]
        if len(results) < len(statements):
            results.append(Result(error=SESSION_ENDED, message=MESSAGE_START.split(stderr)[-1][-600:]))
    return results
