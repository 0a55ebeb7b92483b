"""DuckDB and pyarrow read our partitioned tables with the right values and types, and we read theirs."""

import json
from datetime import UTC, datetime, time
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from formats_job import Row, job, json_rows
from typed_rows import ROWS, TableTest, as_text, typed_row

PARTITIONING = ds.partitioning(pa.schema([("day", pa.date32()), ("place", pa.string())]), flavor="hive")
TYPES = {
    "id": ("BIGINT", pa.int64()),
    "price": ("DECIMAL(9,2)", pa.decimal128(9, 2)),
    "rate": ("DECIMAL(38,18)", pa.decimal128(38, 18)),
    "huge": ("DECIMAL(38,2)", pa.decimal128(38, 2)),
    "key": ("UUID", pa.uuid()),
    "born": ("DATE", pa.date32()),
    "seen": ("TIMESTAMP WITH TIME ZONE", pa.timestamp("us", "UTC")),
    "local": ("TIMESTAMP", pa.timestamp("us")),
    "due": ("DATE", pa.date32()),
    "sent": ("TIMESTAMP WITH TIME ZONE", pa.timestamp("us", "UTC")),
    "wall": ("TIMESTAMP", pa.timestamp("us")),
    "day": ("DATE", pa.date32()),
    "place": ("VARCHAR", pa.string()),
}
SCHEMA = pa.schema([(name, types[1]) for name, types in TYPES.items()])


def arrow_table(rows: list[Row]) -> pa.Table:
    return pa.Table.from_pylist([{**row, "key": row["key"].bytes} for row in rows], SCHEMA)


def by_pyarrow(table: Path) -> list[Row]:
    rows: list[Row] = pq.read_table(table, partitioning=PARTITIONING).sort_by("id").to_pylist()
    return rows


def by_duckdb(table: Path, form: str = "parquet") -> duckdb.DuckDBPyRelation:
    session = duckdb.connect(config={"arrow_lossless_conversion": True})
    session.sql("SET TimeZone = 'UTC'")
    return session.sql(f"FROM read_{form}('{table}/**/*.{form}', hive_partitioning = true) ORDER BY id")


class Tables(TableTest):
    def test_they_read_our_parquet_with_its_types(self) -> None:
        for form, codec in (("parquet", "SNAPPY"), ("parquet.zst", "ZSTD")):
            with self.subTest(form):
                table = self.write_table(form, codec)
                self.assertEqual(by_pyarrow(table), ROWS)
                schema = pq.read_table(table, partitioning=PARTITIONING).schema
                self.assertEqual(
                    {field.name: field.type for field in schema}, {field.name: field.type for field in SCHEMA}
                )
                relation = by_duckdb(table)
                types = dict(zip(relation.columns, map(str, relation.types), strict=True))
                self.assertEqual(types, {name: types[0] for name, types in TYPES.items()})
                self.assertEqual(relation.to_arrow_table().to_pylist(), ROWS)
                self.assertEqual(self.read_table("parquet", table), ROWS)
                part = next(table.rglob("*.parquet"))
                self.assertEqual(pq.read_metadata(part).row_group(0).column(0).compression, codec)

    def test_they_read_our_csv_and_json(self) -> None:
        right = [(row["id"], row["born"], row["day"], row["place"]) for row in ROWS]
        for form in ("csv", "json"):
            with self.subTest(form):
                table = self.write_table(form, form)
                self.assertEqual(by_duckdb(table, form).select("id, born, day, place").fetchall(), right)
                rows = ds.dataset(table, format=form, partitioning=PARTITIONING).to_table(
                    ["id", "day", "place"]
                )
                found = [tuple(row.values()) for row in rows.sort_by("id").to_pylist()]
                self.assertEqual(found, [(id, day, place) for id, _, day, place in right])
                self.assertEqual(self.read_table(form, table), ROWS)

    def test_we_read_and_maintain_their_tables(self) -> None:
        theirs = arrow_table(ROWS)
        ds.write_dataset(theirs, self.folder / "pyarrow", format="parquet", partitioning=PARTITIONING)
        session = duckdb.connect(config={"arrow_lossless_conversion": True})
        session.register("theirs", theirs)
        session.sql(f"COPY theirs TO '{self.folder}/duckdb' (FORMAT parquet, PARTITION_BY (day, place))")
        # The first replaces a partition whose name they escape in another way.
        replacing, added = [typed_row(31), typed_row(34)], [typed_row(40)]
        kept = [row for row in ROWS if row["id"] % 10 not in (1, 4)]
        for name in ("pyarrow", "duckdb"):
            with self.subTest(name):
                table = self.folder / name
                self.assertEqual(self.read_table("parquet", table), ROWS)
                self.write_table("parquet", name, "overwrite-partitions", replacing)
                self.write_table("parquet", name, "append", added)
                self.assertEqual(by_pyarrow(table), kept + replacing + added)
                self.assertEqual(by_duckdb(table).to_arrow_table().to_pylist(), kept + replacing + added)

    def test_a_column_of_another_type_is_refused(self) -> None:
        theirs = arrow_table(ROWS)
        theirs = theirs.set_column(1, "price", theirs["price"].cast(pa.decimal128(12, 2)))
        ds.write_dataset(theirs, self.folder / "t", format="parquet", partitioning=PARTITIONING)
        done = self.attempt(
            "submit", job(), "table", "append", "json", self.source(ROWS), "parquet", self.folder / "t"
        )
        self.assertIn('"price" is DECIMAL(12, 2), and the rows have DECIMAL(9, 2)', done.stderr)

    def test_a_value_that_would_change_is_refused(self) -> None:
        for change, says in (
            ({"price": Decimal("0.001")}, "does not fit DECIMAL(9, 2)"),
            ({"price": Decimal(10**7)}, "does not fit DECIMAL(9, 2)"),
            ({"seen": "2031-05-17T09:30:00.000000001Z"}, "round it"),
        ):
            source = self.source([ROWS[0], {**ROWS[1], **change}])
            done = self.attempt(
                "submit", job(), "table", "create", "json", source, "parquet", self.folder / "t"
            )
            for part in (says, f"`{next(iter(change))}`", "source.json, line 2"):
                self.assertIn(part, done.stderr)
        pq.write_table(
            arrow_table([{**ROWS[1], "rate": Decimal(f"{'9' * 20}.{'9' * 18}")}]), self.folder / "fine"
        )
        done = self.attempt(
            "submit", job(), "table", "plain", "parquet", self.folder / "fine", "json", self.folder / "t"
        )
        self.assertIn("a Decimal would round it", done.stderr)

    def test_times_of_day(self) -> None:
        rows = [{"opens": time(9, 30), "closes": time(23, 59, 59, 999_999)}]
        table = self.write_table("parquet", "t", "clocks", rows)
        self.assertEqual(ds.dataset(table).to_table().to_pylist(), rows)
        self.nmhost("submit", job(), "table", "clocks", "parquet", table, "json", self.folder / "copy")
        self.assertEqual(
            json_rows(self.folder / "copy"), [{"opens": "09:30:00", "closes": "23:59:59.999999"}]
        )

    def test_etl_replaces_one_day_when_events_come_late(self) -> None:
        raw, table = self.folder / "raw", self.folder / "events"
        raw.mkdir()

        def arrive(name: str, *events: tuple[int, int]) -> None:
            times = {id: as_text(datetime(2031, 5, day, tzinfo=UTC)) for id, day in events}
            lines = [json.dumps({"id": id, "time": time, "user": "ada"}) for id, time in times.items()]
            (raw / name).write_text("\n".join(lines))

        arrive("a.json", (1, 17), (2, 18))
        for day in ("2031-05-17", "2031-05-18"):
            self.assertEqual(self.nmhost("example", "etl", raw, table, day), f"events on {day}: 1\n")
        arrive("b.json", (1, 17), (3, 17))
        (raw / "c.json").write_text('\n{"id": "x"}\n')
        done = self.attempt("example", "etl", raw, table, "2031-05-17")
        self.assertEqual(done.stdout, "events on 2031-05-17: 2\n")
        for part in ("c.json, line 2: field `id`", f"wrote 2 rows to {table} (1 file in 1 partition"):
            self.assertIn(part, done.stderr)
        self.assertEqual(by_duckdb(table).select("id, day(day)").fetchall(), [(1, 17), (2, 18), (3, 17)])
