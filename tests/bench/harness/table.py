"""The one table, in Markdown."""

from collections.abc import Callable
from dataclasses import dataclass

MIB = 1 << 20


def seconds(value: float) -> str:
    if value < 0.001:
        return f"{value * 1e6:.0f} µs"
    return f"{value * 1e3:.1f} ms" if value < 1 else f"{value:.2f} s"


def size(value: float) -> str:
    return f"{value / 1024:.0f} KiB" if 0 < value < MIB else f"{value / MIB:.0f} MiB"


@dataclass(frozen=True)
class Peer:
    name: str
    value: float


@dataclass(frozen=True)
class Line:
    name: str
    ours: float
    peer: Peer | None = None
    check: str = ""
    unit: Callable[[float], str] = seconds
    # The target, if there is one: the least that peer / ours may be, or the most that ours / peer may be.
    ahead: float | None = None
    within: float | None = None
    # Or, for a time that is shown as a rate, the least share of the peer's rate.
    share: float | None = None

    def cells(self) -> list[str]:
        peer = ratio = target = ""
        if self.peer and self.peer.value > 0 and self.ours > 0:
            peer = f"{self.peer.name} {self.unit(self.peer.value)}"
            lead = self.peer.value / self.ours
            if self.ahead:
                ratio = f"{lead:.1f}x {'faster' if self.unit is seconds else 'smaller'}"
                target = f"at least {self.ahead:g}x: {'met' if lead >= self.ahead else 'MISSED'}"
            elif self.share:
                ratio = f"{lead:.0%} of it"
                target = f"at least {self.share:.0%}: {'met' if lead >= self.share else 'MISSED'}"
            else:
                ratio = f"{1 / lead:.2f}x as {'long' if self.unit is seconds else 'much'}"
            if self.within:
                target = f"at most {self.within:g}x: {'met' if 1 / lead <= self.within else 'MISSED'}"
        return [self.name, self.unit(self.ours), peer, ratio, target, self.check]


def render(lines: list[Line], failed: list[str]) -> str:
    rows = [["Row", "nmhost", "Peer", "Ratio", "Target", "Check"], *(line.cells() for line in lines)]
    rows += [[name, "", "", "", "", "FAILED"] for name in failed]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
