"""The rows that the tests of tables exchange with other engines, and the job that copies them."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from formats_job import JobTest, Row, job, json_rows

PLACES = ["plain", "a/b=c 50%+", "..", "é 語", None]


def typed_row(id: int) -> Row:
    moment = datetime(2031, 5, 17, 9, 30, tzinfo=UTC) + timedelta(microseconds=250_001 * id)
    return {
        "id": id,
        "price": Decimal(id * 1234 - 5000) / 100,
        "rate": Decimal(id) / 8 if id % 3 else None,
        "huge": Decimal(f"-{'9' * 33}{id:03}.25"),
        "key": UUID(int=2**128 - 1 - id * 3**70),
        "born": date(1600, 1, 1) + timedelta(days=id * 5000),
        "seen": moment,
        "local": moment.replace(tzinfo=None),
        "due": date(2031, 5, 1 + id % 28),
        "sent": moment,
        "wall": moment.replace(tzinfo=None),
        "day": date(2031, 5, 17 + id % 2),
        "place": PLACES[id % len(PLACES)],
    }


ROWS = [typed_row(id) for id in range(30)]


def as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def parse(text: Any, like: Any) -> Any:
    if isinstance(like, date):
        return type(like).fromisoformat(text)
    return None if text is None else type(like)(text)


class TableTest(JobTest):
    def source(self, rows: list[Row]) -> Path:
        path = self.folder / "source.json"
        path.write_text("".join(json.dumps(row, default=as_text) + "\n" for row in rows))
        return path

    def write_table(self, form: str, name: str, mode: str = "create", rows: list[Row] = ROWS) -> Path:
        self.nmhost("submit", job(), "table", mode, "json", self.source(rows), form, self.folder / name)
        return self.folder / name

    def read_table(self, form: str, table: Path) -> list[Row]:
        copy = table.with_name(f"{table.name}-copy")
        self.nmhost("submit", job(), "table", "plain", form, table, "json", copy)
        rows = sorted(json_rows(copy), key=lambda row: row["id"])
        return [{name: parse(text, ROWS[1][name]) for name, text in row.items()} for row in rows]
