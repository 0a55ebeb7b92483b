"""Makes a query from a seed. Its answer does not depend on the order in which rows are read.

Every relation has the tables' columns, so any operator can take any other as its input.
"""

import random

COLUMNS = ("k", "n", "s", "d")


class Generator:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.aliases = 0

    def pick(self, *choices: str) -> str:
        return self.dice.choice(choices)

    def maybe(self, text: str, chance: float = 0.5) -> str:
        return text if self.dice.random() < chance else ""

    def source(self, depth: int, tables: str = "aabbc") -> tuple[str, str]:
        """What follows FROM, and its alias."""
        self.aliases += 1
        alias = f"t{self.aliases}"
        return f"{f'({self.relation(depth - 1)})' if depth > 0 else self.pick(*tables)} {alias}", alias

    def condition(self, t: str) -> str:
        number = self.dice.randint(0, 15)
        return self.pick(
            f"{t}.k {self.pick('<', '>', '<>')} {number}",
            f"{t}.n BETWEEN {number - 10} AND {number}",
            f"{t}.{self.pick(*COLUMNS)} IS NOT NULL",
            f"({t}.k IS NULL OR {t}.n > {number})",
            f"{t}.k {self.maybe('NOT ')}IN (7, {number}, {number + 3})",
            f"{t}.s {self.pick('>', '<>', '<=')} 'a'",
            f"{t}.s LIKE 'a%'",
            f"{t}.d > {t}.n",
        )

    def equality(self, x: str, y: str) -> str:
        return self.pick(
            *[f"{x}.k = {y}.k"] * 4,
            f"{x}.k = {y}.n",
            f"{x}.k + 1 = {y}.k",
            f"{x}.d = {y}.d",
            f"{x}.k = {y}.k AND {x}.s = {y}.s",
            f"{x}.n IS NOT DISTINCT FROM {y}.n",
        )

    def inequality(self, x: str, y: str) -> str:
        return self.pick(
            f"{x}.n < {y}.n",
            f"{x}.s <> {y}.s",
            f"{x}.k BETWEEN {y}.n - 1 AND {y}.n + 1",
            f"({x}.k = {y}.k OR {x}.n = {y}.n)",
        )

    def order(self, columns: tuple[str, ...], count: int | None = None) -> str:
        return ", ".join(
            column + self.maybe(" DESC") + self.maybe(self.pick(" NULLS FIRST", " NULLS LAST"), 0.3)
            for column in self.dice.sample(columns, count or len(columns))
        )

    def limit(self) -> str:
        return f" LIMIT {self.pick('1', '7', '40', '1000')}" + self.maybe(f" OFFSET {self.pick('1', '5')}")

    def filter(self, depth: int) -> str:
        source, t = self.source(depth)
        n = self.pick("n", "coalesce(n, k)", "n % 5", "CASE WHEN k > 7 THEN n END")
        return f"SELECT {self.maybe('DISTINCT ')}k, {n} AS n, s, d FROM {source} WHERE {self.condition(t)}"

    def join(self, depth: int) -> str:
        kind = self.pick("INNER", "LEFT", "RIGHT", "FULL", "FULL", "LEFT SEMI", "LEFT ANTI", "CROSS")
        has_key = kind != "CROSS" and self.dice.random() < 0.75
        # Without a key one side is the smallest table, so that results stay small.
        sides = [self.source(depth), self.source(self.dice.randint(0, min(depth, 1)), "bbc")]
        sides[1] = sides[1] if has_key else self.source(0, "c")
        (left, x), (right, y) = self.dice.sample(sides, 2)
        on = self.inequality(x, y)
        if has_key:
            on = self.equality(x, y) + self.maybe(f" AND {self.pick(on, self.condition(self.pick(x, y)))}")
        other = x if kind.startswith("LEFT ") else y
        key = self.pick(f"{x}.k", f"{other}.k", f"coalesce({x}.k, {other}.k)")
        return (
            f"SELECT {key} AS k, {other}.n, {x}.s, {self.pick(x, other)}.d FROM {left} {kind} JOIN {right}"
            + ("" if kind == "CROSS" else f" ON {on}")
            + self.maybe(f" WHERE {self.condition(self.pick(x, other))}", 0.25)
        )

    def subquery(self, depth: int) -> str:
        (outer, x), (inner, y) = self.source(depth), self.source(0)
        link = f"{y}.k = {x}.k" + self.maybe(f" AND {self.condition(y)}", 0.3)
        any_link = self.pick(link, f"{link} AND {self.inequality(x, y)}", self.inequality(x, y))
        where = self.pick(link, self.condition(y), f"{y}.n > {self.dice.randint(5, 20)}")
        total = self.pick("count(*)", f"max({y}.n)", f"min({y}.n)", f"sum({y}.n)")
        scalar = f"(SELECT {total} FROM {inner} WHERE {where})"
        if self.dice.random() < 0.2:
            return f"SELECT k, {scalar} AS n, s, d FROM {outer}"
        test = self.pick(
            f"{x}.n IN (SELECT {y}.n FROM {inner} WHERE {where})",
            f"{x}.n NOT IN (SELECT {y}.n FROM {inner} WHERE {where})",
            f"{self.maybe('NOT ')}EXISTS (SELECT 1 FROM {inner} WHERE {any_link})",
            f"{x}.n {self.pick('<', '>=', '<>')} {scalar}",
        )
        return f"SELECT k, n, s, d FROM {outer} WHERE {test}{self.maybe(f' OR {self.condition(x)}', 0.2)}"

    def aggregate(self, depth: int) -> str:
        source, t = self.source(depth)
        n = self.pick("count(*)", "count(n)", "sum(n)", "min(n)", "count(DISTINCT n)", "sum(DISTINCT n)")
        n += self.maybe(f" FILTER (WHERE {self.condition(t)})", 0.2)
        d = self.pick("sum(d)", "max(d)", "sum(DISTINCT d)")
        sets = self.pick("ROLLUP (k, s)", "CUBE (k, s)", "GROUPING SETS ((k), (s))")
        having = self.maybe(" HAVING count(*) > 1", 0.3)
        return self.pick(
            f"SELECT k, {n} AS n, max(s) AS s, {d} AS d FROM {source} GROUP BY k{having}",
            f"SELECT k, {n} AS n, s, {d} AS d FROM {source} GROUP BY k, s{having}",
            f"SELECT count(DISTINCT k) AS k, {n} AS n, s, {d} AS d FROM {source} GROUP BY s{having}",
            f"SELECT max(k) AS k, {n} AS n, min(s) AS s, {d} AS d FROM {source}",
            # Of no rows, DuckDB's rollup has a total and Spark's has none.
            f"SELECT k, {n} AS n, s, {d} AS d FROM {source} GROUP BY {sets} HAVING count(*) > 0",
        )

    def set_operation(self, depth: int) -> str:
        operator = self.pick("UNION", "INTERSECT", "EXCEPT") + self.maybe(" ALL")
        # Few distinct rows, so that the sides overlap.
        columns = self.pick("k, k % 2 AS n, 'a' AS s, 1.5 AS d", "n % 3 AS k, 1 AS n, s, 1.5 AS d")
        return f" {operator} ".join(f"SELECT {columns} FROM {self.source(level)[0]}" for level in (depth, 0))

    def window(self, depth: int) -> str:
        source, t = self.source(depth)
        # Rows that tie in all columns are alike, so it does not matter which comes first.
        total = f"ORDER BY {self.order(tuple(f'{t}.{column}' for column in COLUMNS))}"
        partial = f"ORDER BY {self.order((f'{t}.k', f'{t}.n'), 1)}"
        start = self.pick("UNBOUNDED PRECEDING", "2 PRECEDING", "CURRENT ROW")
        frame = f"BETWEEN {start} AND {self.pick('CURRENT ROW', '3 FOLLOWING', 'UNBOUNDED FOLLOWING')}"
        total_of = self.pick("sum(n)", "count(*)", "count(d)", "min(n)", "max(k)")
        function, order = self.dice.choice(
            [
                (self.pick("row_number()", "ntile(3)", "lag(n)", "lead(n, 2, 0)"), total),
                (self.pick("rank()", "dense_rank()"), partial),
                (self.pick(total_of, "first_value(n)", "last_value(n)"), f"{total} ROWS {frame}"),
                (total_of, f"{partial} RANGE {frame}"),
                (total_of, self.pick("", partial)),
            ]
        )
        partition = self.maybe(f"PARTITION BY {self.pick('k', 's', 'k, s', 'k % 3')} ", 0.8)
        return f"SELECT k, {function} OVER ({partition}{order}) AS n, s, d FROM {source}"

    def top(self, depth: int) -> str:
        return f"SELECT k, n, s, d FROM {self.source(depth)[0]} ORDER BY {self.order(COLUMNS)}{self.limit()}"

    def relation(self, depth: int) -> str:
        operators = [self.filter, self.join, self.subquery, self.aggregate]
        operators += [self.set_operation, self.window, self.top]
        return self.dice.choices(operators, weights=[1, 5, 4, 3, 2, 3, 1])[0](depth)

    def query(self) -> str:
        source, _ = self.source(self.dice.choice([1, 2, 2, 3]))
        return self.pick(
            f"SELECT k, n, s, d FROM {source}",
            f"SELECT k, n, s, d FROM {source} ORDER BY {self.order(COLUMNS, self.dice.randint(1, 4))}"
            + self.maybe(self.limit()),
            f"SELECT k, s, count(*), sum(n), avg(n), avg(d) FROM {source} GROUP BY k, s",
        )


def query(seed: int) -> str:
    return Generator(seed).query()
