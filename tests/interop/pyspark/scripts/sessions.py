"""Cuts clicks into sessions with window functions. Usage: sessions.py INPUT_FOLDER OUTPUT_FOLDER"""

import sys

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as sf

data, out = sys.argv[1:]
spark = (
    SparkSession.builder.master("local[*]")
    .config("spark.sql.session.timeZone", "Europe/Berlin")
    .getOrCreate()
)
spark.sparkContext.setLogLevel("ERROR")

clicks = spark.read.json(f"{data}/clicks.json").select(
    "user", sf.to_timestamp("at").alias("at"), "page.path", "page.bytes"
)
by_time = Window.partitionBy("user").orderBy("at")
pause = sf.unix_timestamp("at") - sf.unix_timestamp(sf.lag("at").over(by_time))
numbered = clicks.withColumn("is_first", sf.coalesce(pause > 1800, sf.lit(True))).withColumn(
    "session", sf.sum(sf.col("is_first").cast("int")).over(by_time.rowsBetween(Window.unboundedPreceding, 0))
)
sessions = numbered.groupBy("user", "session").agg(
    sf.min("at").alias("start"),
    (sf.max("at").cast("long") - sf.min("at").cast("long")).alias("seconds"),
    sf.count("*").alias("clicks"),
    sf.min_by("path", "at").alias("landing"),
    sf.array_sort(sf.collect_set("path")).alias("paths"),
)
sessions.write.mode("overwrite").parquet(f"{out}/sessions")
sessions = spark.read.parquet(f"{out}/sessions")
print(sessions.count(), "sessions")

longest = Window.partitionBy("landing").orderBy(sf.desc("seconds"), "user", "session")
sessions.withColumn("place", sf.row_number().over(longest)).where("place <= 2").orderBy(
    "landing", "place"
).show()

earlier, later = sessions.alias("earlier"), sessions.alias("later")
is_next = (sf.col("earlier.user") == sf.col("later.user")) & (
    sf.col("earlier.session") + 1 == sf.col("later.session")
)
returns = earlier.join(later, is_next, "left").select(
    "earlier.landing", sf.col("later.landing").alias("next")
)
returns.groupBy("landing").pivot("next").count().orderBy("landing").show()

sessions.createOrReplaceTempView("sessions")
busy = """
    SELECT hour(start) AS hour, count(*) AS n FROM sessions WHERE clicks >= :least
    GROUP BY 1 ORDER BY n DESC, hour
"""
for row in spark.sql(busy, args={"least": 2}).limit(3).collect():
    print(row)
