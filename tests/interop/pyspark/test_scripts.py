"""`nmhost submit JOB.py` and `nmhost pyspark`. `record` has saved what the scripts print on Spark."""

import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

import inputs
from servers import ENVIRONMENT, NMHOST, PATIENCE, Word, applications, cluster, eventually, run

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))
SESSION = "from pyspark.sql import SparkSession\nspark = SparkSession.builder.getOrCreate()\n"


class ScriptsTest(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *arguments: Word, **variables: str) -> subprocess.Popen[str]:
        pipe, environment = subprocess.PIPE, {**ENVIRONMENT, "PYTHONUNBUFFERED": "1", **variables}
        process = subprocess.Popen(
            [NMHOST, *arguments],
            cwd=self.folder,
            env=environment,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def submit(self, code: str, *options: str, **variables: str) -> subprocess.Popen[str]:
        (self.folder / "job.py").write_text(code)
        return self.start("submit", *options, "job.py", "--one", "two words", **variables)

    def assert_ends(self, process: subprocess.Popen[str], code: int, *texts: str, typed: str = "") -> None:
        printed = "".join(process.communicate(typed, PATIENCE))
        self.assertEqual(process.returncode, code, printed)
        for text in texts:
            self.assertIn(text, printed)

    def test_they_print_what_they_do_on_spark_on_two_nodes(self) -> None:
        inputs.write(self.folder)
        with cluster(self.folder):
            for script in SCRIPTS:
                printed = run(
                    self.folder,
                    "submit",
                    "--cluster",
                    "ann.toml",
                    "--num-executors",
                    "2",
                    "--dir-rw",
                    ".",
                    script,
                    ".",
                    "out",
                )
                self.assertEqual(printed, script.with_suffix(".txt").read_text())
            listed = {(it["name"], it["final_status"]) for it in applications(self.folder, "ann")}
            self.assertEqual(listed, {(script.name, "SUCCEEDED") for script in SCRIPTS})

    def test_they_print_the_same_if_a_node_is_killed_midway(self) -> None:
        inputs.write(self.folder)
        for number, script in enumerate(SCRIPTS):
            (own := self.folder / str(number)).mkdir()
            for name in ("orders.csv", "clicks.json"):
                os.link(self.folder / name, own / name)
            with cluster(own) as nodes:
                options: list[Word] = ["--cluster", own / "ann.toml", "--num-executors", "2", "--dir-rw", own]
                job = self.start("submit", *options, script, own, own / "out")
                first = job.stdout.readline() if job.stdout else ""
                nodes[number % 2].kill()
                rest = job.stdout.read() if job.stdout else ""
                self.assert_ends(job, 0)
                self.assertEqual(first + rest, script.with_suffix(".txt").read_text())

    def test_a_script_runs_as_main_with_its_arguments_and_gives_its_exit_code(self) -> None:
        (self.folder / "helper.py").write_text("ANSWER = 42")
        code = "import sys, helper\n"
        code += "print(__name__, sys.argv, helper.ANSWER, spark.range(3).count(), input())\nsys.exit(7)"
        self.assert_ends(
            self.submit(SESSION + code),
            7,
            "__main__ ['job.py', '--one', 'two words'] 42 3 typed",
            typed="typed\n",
        )
        self.assert_ends(
            self.submit(SESSION + "spark.sparkContext.parallelize([1])"),
            1,
            'File "job.py", line 3',
            "use DataFrames",
        )

    def test_a_script_that_holds_a_checkpoint_ends(self) -> None:
        code = "kept = spark.range(3).localCheckpoint()\nprint('rows', kept.count())"
        self.assert_ends(self.submit(SESSION + code), 0, "rows 3")

    def test_what_cannot_work_is_refused_with_the_remedy(self) -> None:
        for options in (["--deploy-mode", "cluster"], ["--detach"]):
            self.assert_ends(self.submit("", *options), 2, "outside the sandbox")
        self.assert_ends(self.start("submit", "absent.py"), 2, "absent.py")
        self.assert_ends(
            self.submit("", PYSPARK_DRIVER_PYTHON="absent-python"), 2, "absent-python", "PYSPARK_PYTHON"
        )
        bare = os.path.realpath(ENVIRONMENT["PYSPARK_PYTHON"])
        (self.folder / "bare").write_text(f'#!/bin/sh\nexec "{bare}" -S "$@"')
        (self.folder / "bare").chmod(0o755)
        self.assert_ends(self.submit("", PYSPARK_DRIVER_PYTHON="./bare"), 2, "pip install pyspark-client")

    def test_nothing_is_left_running_whichever_side_is_killed(self) -> None:
        code = (
            SESSION
            + "import os\nprint(spark.range(1).count() and os.getpid())\n"
            + "spark.range(10**13).where('id % 7 = 9').count()"
        )
        with cluster(self.folder):
            for kills_python in (True, False):
                job = self.submit(code, "--cluster", "ann.toml")
                python = int(job.stdout.readline() if job.stdout else "")
                os.kill(python if kills_python else job.pid, signal.SIGKILL)
                # The pipes close only when both have ended.
                self.assert_ends(job, 137 if kills_python else -signal.SIGKILL)
                eventually(lambda: all(it["finished_at"] for it in applications(self.folder, "ann")))

    def test_the_shell_has_a_session(self) -> None:
        self.assert_ends(
            self.start("pyspark"), 0, "|  41|", typed="spark.range(41, 42).toDF('mark').show()\n"
        )
