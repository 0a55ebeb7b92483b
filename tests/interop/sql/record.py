"""Records real Spark's answers to the corpus. Run it through `record`."""

import argparse
import json
import logging

from cases import Answer, Case, answers_of, cases_of, topics, views
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

SETTINGS = {
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.ansi.enabled": "true",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.catalogImplementation": "in-memory",
    "spark.driver.extraJavaOptions": "-Duser.timezone=UTC -XX:TieredStopAtLevel=1",
}


def ask(spark: SparkSession, case: Case) -> Answer:
    spark.conf.set("spark.sql.session.timeZone", case.zone or "UTC")
    try:
        frame = spark.sql(case.sql)
        columns = spark.sql(f"DESCRIBE QUERY {case.sql}").collect()
        # Names may repeat.
        places = [f"c{place}" for place in range(len(columns))]
        rows = frame.toDF(*places).selectExpr(*(f"CAST({place} AS STRING)" for place in places)).collect()
    except PySparkException as error:
        return {"case": case.line, "error": error.getCondition() or type(error).__name__}
    except Exception as error:
        if not (cause := getattr(error, "java_exception", None)):
            raise
        return {"case": case.line, "error": cause.getClass().getSimpleName()}
    return {
        "case": case.line,
        "names": [column.col_name for column in columns],
        "types": [column.data_type for column in columns],
        "rows": case.in_order([list(row) for row in rows]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Records Spark's answers to the cases that have none.")
    parser.add_argument("--all", action="store_true", help="to the others too")
    everything = parser.parse_args().all
    # PySpark logs every failing case with its stack.
    logging.disable()
    spark = SparkSession.builder.master("local[1]").config(map=SETTINGS).getOrCreate()
    for view in views():
        spark.sql(view)
    for topic in topics():
        known = {} if everything else answers_of(topic)
        answers = [known.get(case.line) or ask(spark, case) for case in cases_of(topic)]
        lines = (json.dumps(answer, ensure_ascii=False) + "\n" for answer in answers)
        topic.with_suffix(".jsonl").write_text("".join(lines), encoding="utf-8")
        print(f"{topic.parent.name}/{topic.stem}: {len(answers)} cases", flush=True)


if __name__ == "__main__":
    main()
