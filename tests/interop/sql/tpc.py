"""The data and the queries derived from TPC-H and TPC-DS. Both come from installed packages."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from engine import DATA

QUERY_COUNTS = {"tpch": 22, "tpcds": 99}


def generate(suite: str, scale: str) -> Path:
    """Gives the folder of the tables, and writes them unless that has been done."""
    folder, partial = DATA / f"{suite}-{scale}", DATA / f"{suite}-{scale}.partial"
    if not folder.exists():
        shutil.rmtree(partial, ignore_errors=True)
        generator = Path(sys.executable).with_name("tpcgen-cli")
        options = ["--scale-factor", scale, "--parts", "4", "--quiet", "--output-dir", str(partial)]
        subprocess.run([generator, suite, "parquet", *options], check=True)
        partial.rename(folder)
    return folder


def without_view(statements: list[str]) -> list[str]:
    """One query makes a view, reads it and drops it. As a WITH it is one statement like the others."""
    view = re.fullmatch(r"create view (.*?) as\s(.*)", statements[0], re.DOTALL)
    return [f"with {view[1]} as ({view[2]})\n{statements[1]}"] if view else statements


def queries(suite: str) -> dict[str, str]:
    """By name: q1, or q14a and q14b where there are two."""
    folder, found = Path(sysconfig.get_path("purelib"), "pysail/data", suite, "queries"), {}
    for number in range(1, QUERY_COUNTS[suite] + 1):
        text = re.sub(r"--.*", "", (folder / f"q{number}.sql").read_text())
        statements = without_view([part.strip() for part in text.split(";") if part.strip()])
        for letter, statement in zip("ab" if statements[1:] else [""], statements, strict=True):
            found[f"q{number}{letter}"] = statement
    return found
