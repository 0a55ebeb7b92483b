"""Times the second run of Spark's `pipe`, in the JVM alone. Usage: pipe.py INPUT PROGRAM"""

import sys
import time
from typing import Any

from pyspark import SparkContext

context: Any = SparkContext("local[2]")
lines = context._jsc.textFile(sys.argv[1]).pipe(sys.argv[2])
for _ in range(2):
    began = time.perf_counter()
    answer = f"{lines.count()} {lines.first()}"
    print(f"{answer} in {time.perf_counter() - began} s")
