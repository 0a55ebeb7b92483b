"""Follows a page of the docs, command by command, and checks that it prints what the page shows."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shell import Shell

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Step:
    # The prompt's host, or nothing for a bare `$`.
    where: str
    command: str
    expected: list[str] = field(default_factory=list)


def blocks(page: str) -> Iterator[list[Step]]:
    """A Rust block whose first line names a file is a step that writes it."""
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M):
        if kind == "rust" and (file := re.match(r"// (\S+\.rs)\n", text)):
            yield [Step("", f"printf %s {shlex.quote(text)} > {file[1]}")]
        elif kind == "console":
            steps: list[Step] = []
            for line in filter(None, text.replace("\\\n", "").splitlines()):
                if typed := re.match(r"(\w*)[$#] (.*)", line):
                    steps.append(Step(typed[1], typed[2]))
                else:
                    steps[-1].expected.append(line)
            yield steps


def follow(steps: Sequence[Step], shells: Callable[[str], Sequence[Shell]]) -> None:
    for step, after in zip(steps, [*steps[1:], None], strict=True):
        for shell in shells(step.where):
            print(f"{shell.name}$ {step.command.splitlines()[0]}", flush=True)
            shell.run(step.command, step.expected, may_fail=after is not None and after.command == "echo $?")
