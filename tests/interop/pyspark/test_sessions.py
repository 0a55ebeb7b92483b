"""`nmhost connect`, with PySpark's own client."""

import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import grpc
import pandas as pd
import pyarrow as pa
from pyspark import errors
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as sf
from pyspark.sql.connect import proto
from pyspark.sql.connect.proto.base_pb2_grpc import SparkConnectServiceStub
from servers import applications, cluster, connect, eventually, run


class SessionTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def session(self, url: str) -> Any:
        spark = SparkSession.builder.remote(url).create()
        # A server that has gone is not waited for.
        spark.client.set_retry_policies([])
        self.addCleanup(spark.stop)
        return spark

    def local(self, *options: str) -> Any:
        return self.session(self.enterContext(connect(self.folder, *options)))


def endless(spark: Any) -> int:
    return int(spark.range(10**13).where("id % 7 = 9").count())


class IsolationTest(SessionTest):
    def test_two_users_see_neither_the_others_views_nor_folders(self) -> None:
        self.enterContext(cluster(self.folder))
        sessions = {}
        for user in ("ann", "bob"):
            (self.folder / user).mkdir()
            (self.folder / user / "own.txt").write_text(user)
            url = self.enterContext(connect(self.folder, "--cluster", f"{user}.toml", "--dir", user))
            sessions[user] = self.session(url)
            sessions[user].read.text(user).createTempView(f"of_{user}")
        with ThreadPoolExecutor() as pool:
            self.assertEqual(
                list(pool.map(lambda user: sessions[user].table(f"of_{user}").first().value, sessions)),
                ["ann", "bob"],
            )
        for user, other in (("ann", "bob"), ("bob", "ann")):
            self.assertEqual([table.name for table in sessions[user].catalog.listTables()], [f"of_{user}"])
            self.assertRaisesRegex(
                errors.AnalysisException,
                "not in a folder that was granted",
                sessions[user].read.text(other).collect,
            )
        # Nor does a second session of one server.
        self.assertEqual(self.session(url).catalog.listTables(), [])

        listed = applications(self.folder, "ann")
        self.assertEqual(
            sorted(it["user"] for it in listed if it["state"] == "RUNNING"), ["ann", "bob", "bob"]
        )
        eventually(lambda: all(it["running_containers"] == 1 for it in applications(self.folder, "ann")))
        run(
            self.folder,
            "app",
            "kill",
            "--cluster",
            "ann.toml",
            next(it["id"] for it in listed if it["user"] == "ann"),
        )
        self.assertRaisesRegex(errors.PySparkException, "killed by user ann", endless, sessions["ann"])
        self.assertEqual(sessions["bob"].range(5).count(), 5)

    def test_a_client_without_the_token_gets_nothing(self) -> None:
        url = self.enterContext(connect(self.folder))
        address, token = url.removeprefix("sc://").split("/;token=")
        for metadata in ([], [("authorization", f"Bearer {token[:-1]}")], [("authorization", token)]):
            with grpc.insecure_channel(address) as channel, self.assertRaises(grpc.RpcError) as refused:
                SparkConnectServiceStub(channel).Config(
                    proto.ConfigRequest(session_id="a"), metadata=metadata
                )
            self.assertEqual(refused.exception.code(), grpc.StatusCode.UNAUTHENTICATED)

    def test_a_session_whose_client_is_silent_ends(self) -> None:
        self.enterContext(cluster(self.folder))
        spark = self.local("--cluster", "ann.toml", "--session-timeout", "2s")
        self.assertEqual(spark.range(5).count(), 5)
        eventually(lambda: applications(self.folder, "ann")[0]["final_status"] == "SUCCEEDED")
        self.assertRaisesRegex(errors.PySparkException, "2 seconds without a call", spark.range(5).count)


class ProtocolTest(SessionTest):
    def test_rows_come_back_as_they_were_sent(self) -> None:
        spark = self.local()
        row = Row(
            a=1,
            b=1.5,
            c="é\n",
            d=b"\0",
            e=date(1500, 1, 2),
            f=datetime(2031, 5, 17, 9, 30, 0, 1),
            g=Decimal("1.25"),
        )
        nested = Row(
            h=[1, None], i={"k": [1.0]}, j=Row(x=Row(y="z")), k=timedelta(days=1, microseconds=2), m=True
        )
        for sent in (row, nested):
            self.assertEqual(spark.createDataFrame([sent]).collect(), [sent])
        # Large enough to travel as artifacts.
        frame = pd.DataFrame({"n": range(400_000), "text": [f"row {n}" for n in range(400_000)]})
        large = spark.createDataFrame(frame)
        self.assertTrue(large.toPandas().equals(frame))
        table = pa.table({"n": [1, None], "texts": [["a"], None]})
        self.assertEqual(spark.createDataFrame(table).toArrow().to_pylist(), table.to_pylist())
        self.assertEqual(
            len(spark.range(1).select(sf.repeat(sf.lit("x"), 30_000_000)).first()[0]), 30_000_000
        )
        self.assertEqual(spark.range(0).toPandas().shape, (0, 1))

    def test_results_stream_and_other_calls_can_come_between(self) -> None:
        spark = self.local()
        # It would never end if the server did not wait for the client.
        rows = spark.range(10**10).toLocalIterator()
        self.assertEqual([next(rows).id for _ in range(3)], [0, 1, 2])
        rows.close()
        one, other = (
            spark.range(30_000).select("id", sf.repeat(sf.lit("x"), 1000)).toLocalIterator() for _ in "ab"
        )
        self.assertEqual(sum(a.id == b.id for a, b in zip(one, other, strict=True)), 30_000)

    def test_a_client_reattaches_where_it_left_off(self) -> None:
        spark = self.local()
        client, request = spark.client, spark.client._execute_plan_request_with_metadata()
        request.plan.CopyFrom(spark.range(100_000)._plan.to_proto(client))
        request.operation_id = "one"
        stream = client._stub.ExecutePlan(request)
        before = [next(stream) for _ in range(3)]
        stream.cancel()
        again = proto.ReattachExecuteRequest(
            session_id=request.session_id, operation_id="one", last_response_id=before[-1].response_id
        )
        responses = [*before, *client._stub.ReattachExecute(again)]
        batches = [
            pa.ipc.open_stream(it.arrow_batch.data).read_all()
            for it in responses
            if it.HasField("arrow_batch")
        ]
        self.assertEqual(pa.concat_tables(batches)["id"].to_pylist(), list(range(100_000)))
        self.assertTrue(responses[-1].HasField("result_complete"))

    def test_a_query_reports_progress_and_can_be_interrupted(self) -> None:
        spark, has_tasks = self.local(), threading.Event()
        spark.registerProgressHandler(
            lambda stages, **_: has_tasks.set() if any(stage.num_tasks for stage in stages or []) else None
        )

        def tagged() -> int:
            spark.addTag("slow")
            return endless(spark)

        with ThreadPoolExecutor() as pool:
            query = pool.submit(tagged)
            self.assertTrue(has_tasks.wait(900))
            self.assertEqual(spark.interruptTag("other"), [])
            self.assertEqual(len(spark.interruptTag("slow")), 1)
            self.assertRaisesRegex(errors.PySparkException, "OPERATION_CANCELED", query.result)
        self.assertEqual(spark.range(5).count(), 5)

    def test_errors_are_pysparks_own_and_name_the_cause(self) -> None:
        spark = self.local()
        rows, deep = spark.range(3), spark.range(1)
        for number in range(300):
            deep = deep.withColumn("id", sf.col("id") + number)
        self.assertEqual(deep.first().id, sum(range(300)))
        cases = [
            (errors.AnalysisException, "did you mean `id`", lambda: rows.select("idd").collect()),
            (errors.ParseException, "SELEKT", lambda: spark.sql("SELEKT 1")),
            (errors.ArithmeticException, "DIVIDE_BY_ZERO", lambda: rows.select(1 / rows.id).collect()),
            (
                errors.NumberFormatException,
                "CAST_INVALID_INPUT",
                lambda: rows.select(sf.lit("x").cast("int")).collect(),
            ),
            (
                errors.SparkRuntimeException,
                "x{9000}!",
                lambda: rows.select(sf.raise_error("x" * 9000 + "!")).collect(),
            ),
            (
                errors.UnsupportedOperationException,
                "UDF.*pyspark.sql.functions",
                lambda: rows.select(sf.udf(str)("id")).collect(),
            ),
            (
                errors.UnsupportedOperationException,
                "streaming",
                lambda: spark.readStream.format("rate").load().columns,
            ),
            (
                errors.UnsupportedOperationException,
                "ansi",
                lambda: spark.conf.set("spark.sql.ansi.enabled", False),
            ),
            (
                errors.UnsupportedOperationException,
                "the option comment",
                lambda: spark.read.csv("a.csv", comment="#").columns,
            ),
            (
                errors.AnalysisException,
                "AMBIGUOUS_COLUMN",
                lambda: rows.join(rows, rows.id > rows.id).collect(),
            ),
        ]
        for exception, text, action in cases:
            self.assertRaisesRegex(exception, text, action)


class DataFrameTest(SessionTest):
    def test_columns_are_found_through_joins_and_after_they_are_dropped(self) -> None:
        spark = self.local()
        people = spark.createDataFrame(
            [(1, "ann", None), (2, "bob", 1), (3, "cy", 1)], "id INT, name STRING, boss INT"
        )
        bosses = people.select(people.id.alias("boss_id"), "name").where("boss_id = 1")
        joined = people.join(bosses, people.boss == bosses.boss_id).select(people.name, bosses.name)
        self.assertEqual(sorted(map(tuple, joined.collect())), [("bob", "ann"), ("cy", "ann")])
        self.assertEqual(
            people.select("name").where(people.id > 1).orderBy(sf.desc("id")).collect(),
            [Row(name="cy"), Row(name="bob")],
        )
        self.assertEqual(people.drop("id").where("id = 2").columns, ["name", "boss"])

    def test_splits_share_out_every_row_once_and_a_sample_is_the_same_in_each_action(self) -> None:
        spark = self.local()
        rows = spark.range(100_000).select("id", (sf.col("id") % 3).alias("often"))
        one, other = rows.randomSplit([0.7, 0.3], seed=1)
        self.assertAlmostEqual(one.count(), 70_000, delta=1000)
        self.assertEqual(
            one.select("id").union(other.select("id")).distinct().count(), one.count() + other.count()
        )
        self.assertEqual(one.count() + other.count(), 100_000)
        for replaces in (False, True):
            sample = rows.select("often").sample(replaces, 0.5, seed=2)
            self.assertAlmostEqual(sample.count(), 50_000, delta=1500)
            self.assertEqual(len(sample.collect()), sample.count())

    def test_writers_follow_their_modes_and_make_as_many_files_as_asked(self) -> None:
        spark = self.local()
        rows = spark.range(2_000_000)
        for written, files in ((rows.coalesce(1), 1), (rows.repartition(5), 5)):
            written.write.mode("overwrite").parquet("out")
            self.assertEqual(len(list(self.folder.glob("out/*.parquet"))), files)
        self.assertRaisesRegex(errors.AnalysisException, "PATH_ALREADY_EXISTS", rows.write.parquet, "out")
        rows.limit(1).write.mode("ignore").parquet("out")
        rows.limit(2).write.mode("append").parquet("out")
        self.assertEqual(spark.read.parquet("out").count(), 2_000_002)

        spark.range(2).write.saveAsTable("t")
        spark.createDataFrame([("a", 1)], "word STRING, n INT").write.mode("overwrite").saveAsTable("t")
        spark.createDataFrame([(2, "b")], "n INT, word STRING").write.mode("append").saveAsTable("t")
        self.assertEqual(spark.table("t").sort("n").collect(), [Row(word="a", n=1), Row(word="b", n=2)])

    def test_a_cache_is_computed_once(self) -> None:
        spark = self.local()
        ids = spark.range(3).select(sf.expr("uuid()")).cache()
        self.assertEqual(ids.collect(), ids.collect())
        self.assertEqual(ids.alias("a").crossJoin(ids.alias("b")).count(), 9)
        self.assertNotEqual(ids.collect(), ids.unpersist().collect())
