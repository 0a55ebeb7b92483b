"""Small tables for the random queries: several files each, with nulls, duplicates and one heavy key."""

import hashlib
import random
import shutil
from pathlib import Path

import duckdb
from engine import DATA

# The rows of each file.
FILES = {"a": (90, 60, 1, 49), "b": (40, 0, 30), "c": (8, 7)}
TEXTS = ("", "a", "A", "ab", "b", "é", "x, y", "a text that is longer than twelve bytes")


def random_row(dice: random.Random, lowest_key: int) -> list[object]:
    key = 7 if dice.random() < 0.25 else dice.randrange(lowest_key, lowest_key + 25)
    row = (key, dice.randint(-9, 20), dice.choice(TEXTS), dice.randint(-40, 200) / 4)
    return [None if dice.random() < 0.12 else value for value in row]


def generate() -> Path:
    """Gives the folder of the tables. Each has the columns k, n, s and d."""
    folder = DATA / f"random-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]}"
    if folder.exists():
        return folder
    partial, dice, database = folder.with_suffix(".partial"), random.Random(0), duckdb.connect()
    shutil.rmtree(partial, ignore_errors=True)
    for place, (table, sizes) in enumerate(FILES.items()):
        (partial / table).mkdir(parents=True)
        pool = [random_row(dice, 3 * place) for _ in range(sum(sizes))]
        for part, size in enumerate(sizes):
            database.execute("CREATE OR REPLACE TABLE part (k INT, n BIGINT, s TEXT, d DECIMAL(7, 2))")
            for row in dice.choices(pool, k=size):
                database.execute("INSERT INTO part VALUES (?, ?, ?, ?)", row)
            database.execute(f"COPY part TO '{partial / table}/part-{part}.parquet'")
    return partial.rename(folder)
