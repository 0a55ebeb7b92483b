"""nmhost reads the files that real Spark writes, and Spark reads our tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from typing import Any
from uuid import UUID

import typed_rows
from formats_job import job, without_nulls
from pyspark.sql import SparkSession

NAMES = ["plain", 'the "Blue" inn', 'pipe 12"', "C:\\data\\a, b", "a/b=c 50%+", None]
ROWS = [{"id": id, "name": name, "_year": 2030 + id % 2} for id, name in enumerate(NAMES)]
RIGHT = [without_nulls(row) for row in ROWS]


class SparksFiles(typed_rows.TableTest):
    spark: Any

    @classmethod
    def setUpClass(cls) -> None:
        settings = {
            "spark.ui.enabled": "false",
            "spark.log.level": "OFF",
            "spark.sql.session.timeZone": "UTC",
        }
        cls.spark = cls.enterClassContext(
            SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        )

    def write(self, form: str, name: str, **options: Any) -> Path:
        rows = self.spark.createDataFrame(ROWS, "id long, name string, _year int")
        rows.write.save(str(self.folder / name), form, header=True, **options)
        return self.folder / name

    @contextmanager
    def setting(self, key: str, value: str) -> Iterator[None]:
        self.spark.conf.set(key, value)
        try:
            yield
        finally:
            self.spark.conf.unset(key)

    def test_partitioned_tables(self) -> None:
        for form in ("csv", "json", "parquet"):
            with self.subTest(form):
                self.assertEqual(
                    self.read(form, self.write(form, form, partitionBy=["_year", "name"])), RIGHT
                )

    def test_quoted_csv_in_each_of_hadoops_codecs(self) -> None:
        for codec in ("none", "deflate", "snappy", "lz4", "gzip", "bzip2"):
            with self.subTest(codec):
                self.assertEqual(self.read("csv", self.write("csv", codec, compression=codec)), RIGHT)

    def test_the_legacy_calendar(self) -> None:
        days = [
            "0001-01-01",
            "1000-02-28",
            "1000-03-01",
            "1500-06-15",
            "1582-10-04",
            "1582-10-15",
            "2024-03-01",
        ]
        values = ", ".join(f"({id}, DATE '{day}', TIMESTAMP '{day} 12:00:00')" for id, day in enumerate(days))
        with (
            self.setting("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY"),
            self.setting("spark.sql.parquet.int96RebaseModeInWrite", "LEGACY"),
        ):
            self.spark.sql(f"FROM VALUES {values} AS t(id, day, time) SELECT *").write.parquet(
                f"{self.folder}/old"
            )
        right = [{"id": id, "day": day, "time": f"{day}T12:00:00.000000Z"} for id, day in enumerate(days)]
        self.assertEqual(self.read("parquet", self.folder / "old"), right)

    def test_spark_opens_an_rdd_of_no_partitions(self) -> None:
        self.nmhost("submit", job(), "orders", "0", "parquet", self.folder / "empty")
        table = self.spark.read.parquet(str(self.folder / "empty"))
        self.assertEqual((table.columns[:2], table.count()), (["id", "placed"], 0))

    def typed(self, table: Any) -> list[dict[str, Any]]:
        rows = [row.asDict() for row in table.orderBy("id").collect()]
        for row in rows:
            row["key"] = UUID(row["key"]) if isinstance(row["key"], str) else UUID(bytes=bytes(row["key"]))
            row["seen"], row["sent"] = row["seen"].astimezone(UTC), row["sent"].astimezone(UTC)
        return rows

    def test_spark_reads_our_partitioned_tables_with_their_types(self) -> None:
        for form in ("parquet", "parquet.zst"):
            with self.subTest(form):
                table = self.spark.read.parquet(str(self.write_table(form, form, "text-key")))
                self.assertEqual(self.typed(table), typed_rows.ROWS)
                types = dict(table.dtypes)
                right = {"price": "decimal(9,2)", "seen": "timestamp", "wall": "timestamp_ntz", "day": "date"}
                self.assertEqual({name: types[name] for name in right}, right)
        # Spark has no UUID type, and reads such a column only with a schema that calls it binary.
        schema = ", ".join(f"{name} {kind}" for name, kind in {**types, "key": "binary"}.items())
        table = self.spark.read.schema(schema).parquet(str(self.write_table("parquet", "uuid")))
        self.assertEqual(self.typed(table), typed_rows.ROWS)
        right_rows = [(row["id"], row["day"], row["place"]) for row in typed_rows.ROWS]
        for form in ("csv", "json"):
            with self.subTest(form):
                table = self.write_table(form, form, "append")
                rows = self.spark.read.load(str(table), form, header=True, inferSchema=True).orderBy("id")
                self.assertEqual(
                    [tuple(row) for row in rows.select("id", "day", "place").collect()], right_rows
                )

    def test_we_read_sparks_typed_table(self) -> None:
        ours = self.spark.read.parquet(str(self.write_table("parquet", "ours", "text-key")))
        ours.write.partitionBy("day", "place").parquet(str(self.folder / "theirs"))
        self.assertEqual(self.read_table("parquet", self.folder / "theirs"), typed_rows.ROWS)
