"""Joins a pandas table with the orders, and reports through pandas. Usage: report.py INPUT OUTPUT"""

import sys

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as sf
from pyspark.sql.types import DoubleType, IntegerType, StringType, StructField, StructType

data, out = sys.argv[1:]
spark = SparkSession.builder.appName("report").master("local[*]").getOrCreate()
spark.sparkContext.setLogLevel("WARN")

regions = spark.createDataFrame(
    pd.DataFrame(
        {
            "code": ["de", "fr", "uk", "us"],
            "region": ["EU", "EU", "Other", "Other"],
            "tax": [0.19, 0.2, 0.2, None],
        }
    )
)
names = ["id", "customer", "country", "ordered", "price", "quantity", "tags"]
types = {"id": IntegerType(), "price": DoubleType(), "quantity": IntegerType()}
schema = StructType([StructField(name, types.get(name, StringType())) for name in names])
orders = spark.read.csv(f"{data}/orders.csv", schema=schema, header=True, mode="PERMISSIVE")

sales = (
    orders.join(sf.broadcast(regions), orders.country == regions.code, "left")
    .na.fill({"region": "Unknown", "tax": 0.0})
    .withColumn("cents", sf.round(orders.price * orders.quantity * (1 + sf.col("tax")) * 100).cast("long"))
    .withColumn(
        "size", sf.when(orders.quantity > 6, "large").when(orders.quantity > 2, "medium").otherwise("small")
    )
)
summary = sales.rollup("region", "size").agg(
    sf.sum("cents").alias("cents"), sf.count("price").alias("priced")
)
report = summary.orderBy(sf.col("region").asc_nulls_last(), sf.col("size").asc_nulls_last()).toPandas()
print(report.dtypes, report.to_string(), sep="\n")

wide = sales.groupBy("region").pivot("size", ["small", "medium", "large"]).agg(sf.max("cents"))
print(wide.toPandas().set_index("region").sort_index().to_string())
wide.unpivot("region", ["small", "large"], "size", "most").sort("region", "size").show()
sales.select("quantity", "region").summary("count", "min", "max").show()
print(sales.select("country").distinct().exceptAll(regions.select("code")).sort("country").collect())
print(sum(row.cents or 0 for row in sales.toLocalIterator()), sales.select("id", "cents").toArrow().num_rows)
