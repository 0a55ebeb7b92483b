"""Makes a session, and shows one row."""

from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[2]").getOrCreate()
spark.range(41, 42).show()
spark.stop()
