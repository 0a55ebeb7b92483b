"""A bash that stays open between commands, as a person's does."""

import queue
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

DONE = "=== done with status "
PATIENCE = 3600


class Shell:
    def __init__(self, name: str, home: Path, env: Mapping[str, str], launcher: Sequence[str] = ()) -> None:
        self.name = name
        self.process = subprocess.Popen(
            [*launcher, "bash", "--norc"],
            cwd=home,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self.lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        self.run("set -o pipefail")

    def run(self, command: str, expected: Sequence[str] = (), may_fail: bool = False) -> str:
        """Each expected line must be one that it prints, where `...` stands for anything."""
        assert self.process.stdin
        # The status stays, for `echo $?`.
        self.process.stdin.write(f'{{ {command}\n}} </dev/null; last=$?; echo "{DONE}$last"; (exit $last)\n')
        self.process.stdin.flush()
        printed: list[str] = []
        status, deadline = None, time.monotonic() + (120 if command.endswith("&") else PATIENCE)
        while status is None or (command.endswith("&") and _missing(expected, printed)):
            try:
                line, done, code = self.lines.get(timeout=max(0, deadline - time.monotonic())).partition(DONE)
            except queue.Empty:
                break
            printed += [line] if line else []
            status = int(code) if done else status
        output, missing = "\n".join(printed), _missing(expected, printed)
        if missing or status is None or (status != 0 and not may_fail):
            raise AssertionError(
                f"{self.name}: `{command}` gave status {status}, and lacks {missing}:\n{output}"
            )
        return output

    def close(self) -> None:
        assert self.process.stdin
        if self.process.poll() is None:
            self.process.stdin.write("kill $(jobs -p) 2>/dev/null; wait\n")
            self.process.stdin.close()
            self.process.wait(timeout=60)

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.lines.put(line.rstrip("\n"))
        self.lines.put(f"the shell has ended{DONE}255")


def _missing(expected: Sequence[str], printed: Sequence[str]) -> list[str]:
    def is_printed(wanted: str) -> bool:
        pattern = ".*".join(re.escape(part) for part in " ".join(wanted.split()).split("..."))
        return any(re.fullmatch(pattern, " ".join(line.split())) for line in printed)

    return [wanted for wanted in expected if not is_printed(wanted)]
