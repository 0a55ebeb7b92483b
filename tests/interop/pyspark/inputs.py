"""The seeded input of the scripts."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path


def write(folder: Path) -> None:
    draw = random.Random(1)
    with (folder / "orders.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["Order ID", "customer", "country", "ordered", "price", "quantity", "tags"])
        for number in range(60_000):
            price = f"{draw.randrange(1, 20_000) / 100:.2f}"
            row = [
                number if number % 997 else None,
                draw.choice([" ada lovelace", "GRACE HOPPER ", "turing, alan", "émilie du châtelet"])
                + f" {number % 50}",
                draw.choice(["de", "fr", "uk", "us", "jp", None]),
                f"{draw.randrange(1, 29):02}/{draw.randrange(1, 4):02}/2031",
                draw.choice([price, price, price, f"${price}", "n/a"]),
                draw.choice([None, *range(1, 10)]),
                "|".join(draw.sample(["gift", "rush", "bulk"], draw.randrange(3))),
            ]
            rows.writerows([row] * (2 if number % 100 == 0 else 1))
    clocks = [datetime(2031, 3, 29, tzinfo=UTC)] * 500
    with (folder / "clicks.json").open("w") as file:
        for _ in range(60_000):
            user = draw.randrange(len(clocks))
            clocks[user] += timedelta(seconds=draw.choice([draw.randrange(1, 600), draw.randrange(1, 6000)]))
            page = {"path": draw.choice(["/", "/cart", "/help", "/shop"]), "bytes": draw.randrange(9000)}
            print(json.dumps({"user": f"u{user}", "at": clocks[user].isoformat(), "page": page}), file=file)
