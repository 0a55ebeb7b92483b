"""Cleans a CSV export of orders into a table that is partitioned by month. Usage: clean.py INPUT OUTPUT"""

import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as sf

data, out = sys.argv[1:]
spark = (
    SparkSession.builder.master("local[*]")
    .appName("clean")
    .config("spark.sql.shuffle.partitions", 8)
    .getOrCreate()
)
spark.sparkContext.setLogLevel("WARN")

raw = spark.read.option("header", True).option("inferSchema", True).csv(f"{data}/orders.csv")
raw.printSchema()
orders = (
    raw.withColumnRenamed("Order ID", "id")
    .dropna(subset=["id"])
    .withColumn("customer", sf.initcap(sf.trim("customer")))
    .withColumn("country", sf.upper(sf.col("country")))
    .fillna({"country": "??", "quantity": 1})
    .replace("UK", "GB", "country")
    .withColumn("price", sf.regexp_replace("price", r"[^0-9.]", "").try_cast("decimal(10,2)"))
    .withColumn("day", sf.to_date("ordered", "dd/MM/yyyy"))
    .withColumn("month", sf.date_format("day", "yyyy-MM"))
    .withColumn("tags", sf.when(sf.col("tags").isNotNull(), sf.split("tags", r"\|")).otherwise(sf.array()))
    .drop("ordered")
    .filter(sf.col("price") > 0)
    .dropDuplicates()
    .cache()
)
print(raw.count(), "rows read,", orders.count(), "kept")
orders.write.mode("overwrite").partitionBy("month").parquet(f"{out}/orders")

late = orders.filter("month = '2031-02'").withColumn("quantity", sf.col("quantity") * 2)
late.write.mode("overwrite").option("partitionOverwriteMode", "dynamic").partitionBy("month").parquet(
    f"{out}/orders"
)

table = spark.read.parquet(f"{out}/orders")
table.printSchema()
table.orderBy("id").show(8)
totals = table.groupBy("month", "country").agg(
    sf.sum(sf.col("price") * sf.col("quantity")), sf.countDistinct("customer")
)
totals.orderBy("month", sf.desc("country")).show(100, truncate=False)
table.select(sf.explode("tags").alias("tag")).groupBy("tag").count().sort("tag").show()
totals.toDF("month", "country", "total", "customers").coalesce(1).write.mode("overwrite").csv(
    f"{out}/totals", header=True
)
print(len(spark.read.csv(f"{out}/totals").inputFiles()), "file")
spark.stop()
