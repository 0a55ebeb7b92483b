"""The harness sees wrong answers. These tests need no engine."""

import tempfile
import unittest
from decimal import Decimal
from pathlib import Path

from cases import Answer, Case
from expected import Expected, Ties, difference, same_value
from oracle import Oracle
from session import Result, Row, parse_csv, run_statements
from verdicts import Kind, judge

OUT = "end_of_rows\nend_of_rows\n"
ERR = (
    "Time taken: 0.001 seconds\nError on line 1: [UNRESOLVED_ROUTINE] `end_of_messages`\nend_of_messages()\n"
)


class SessionTest(unittest.TestCase):
    def test_null_and_empty_text_differ(self) -> None:
        self.assertEqual(parse_csv(',"","a,""\n"\r\n\n'), [[None, "", 'a,"\n'], [None]])

    def test_each_statement_gets_its_own_outcome_and_a_crash_costs_one(self) -> None:
        first = (
            f"key,value\n{OUT}{OUT}a\n1\n{OUT}",
            f"{ERR}Error on line 2: [BAD.ONE] no\nmore\n{ERR}Time taken: 0.5 seconds\n{ERR}trap",
        )
        sessions = iter([first, (f"{OUT}b\n\n{OUT}", ERR * 2)])
        failed, right, crashed, last = run_statements(lambda _: next(sessions), [], list("wxyz"))
        self.assertEqual((failed.error, failed.message), ("BAD.ONE", "no"))
        self.assertEqual(right, Result(["a"], [["1"]], seconds=0.5))
        self.assertEqual(crashed.error, "SESSION_ENDED")
        self.assertEqual(last, Result(["b"], [[None]]))

    def test_a_session_that_does_not_start_is_an_error(self) -> None:
        with self.assertRaisesRegex(RuntimeError, "no module"):
            run_statements(lambda _: ("", "no module"), [], ["SELECT 1"])


class DuckDbTest(unittest.TestCase):
    def expect(self, clauses: str) -> Expected:
        rows = "VALUES ('a', 1), ('b', 2), ('c', 2), ('d', 3), ('n', NULL)"
        with tempfile.TemporaryDirectory() as folder:
            return Oracle(Path(folder)).ask(f"SELECT s FROM ({rows}) t(s, k) {clauses}")

    def test_only_rounding_is_forgiven(self) -> None:
        for text, right in (
            ("0.666667", 2 / 3),
            ("0.3", 0.1 + 0.2),
            ("1.0E10", 1e10),
            ("1.50", Decimal("1.5")),
        ):
            self.assertTrue(same_value(text, right), text)
        wrong = [("0.666666", 2 / 3), ("0.7", 2 / 3), ("NaN", 1.0), ("1.000001", Decimal(1)), ("x", 1)]
        for other, value in [*wrong, ("", None), (None, ""), ("a ", "a"), ("1", True)]:
            self.assertFalse(same_value(other, value), other)

    def test_order_counts_but_for_ties(self) -> None:
        for clauses, rights, wrongs in (
            ("", ["dcban"], ["abcd", "abcdnn", "abcdd", ""]),
            ("ORDER BY k", ["nabcd", "nacbd"], ["abcdn", "nbacd"]),
            ("ORDER BY k DESC, s", ["dbcan"], ["dcban", "ndbca"]),
            ("ORDER BY k LIMIT 3", ["nab", "nac"], ["nad", "na", "nabc"]),
            ("ORDER BY k LIMIT 2 OFFSET 3", ["bd", "cd"], ["bc", "ad"]),
            ("WHERE k > 9", [""], ["a"]),
        ):
            expected = self.expect(clauses)
            for letters in rights + wrongs:
                problem = difference(Result(rows=[[letter] for letter in letters]), expected)
                self.assertEqual(problem is None, letters in rights, (clauses, letters, problem))

    def test_a_failure_and_a_missing_column_differ(self) -> None:
        self.assertTrue(difference(Result(error="ANY"), []))
        self.assertTrue(difference(Result(rows=[["1"]]), [Ties(1, [(1, 2)])]))


class VerdictTest(unittest.TestCase):
    def test_every_kind(self) -> None:
        def kind(spark: Answer, result: Result, sql: str = "SELECT a", type_name: str = "int") -> Kind:
            case = Case("", sql, is_expression=not sql.startswith("SELECT"))
            return judge(case, spark, result, Result(rows=[["a", type_name, None]])).kind

        rows: list[Row] = [["1"], ["2"]]
        answer, failure = {"names": ["a"], "types": ["int"], "rows": rows}, {"error": "DIVIDE_BY_ZERO"}
        self.assertEqual(kind(answer, Result(["a"], rows[::-1]), "SELECT f() OVER (ORDER BY a)"), Kind.SAME)
        self.assertEqual(kind(answer, Result(["b"], rows), "a"), Kind.OTHER_NAME)
        self.assertEqual(kind(answer, Result(error="UNSUPPORTED_FEATURE.PIVOT")), Kind.REFUSED)
        self.assertEqual(kind(failure, Result(error="OTHER")), Kind.BOTH_FAIL)
        different = [
            kind(answer, Result(["a"], rows[::-1]), "SELECT a ORDER BY a"),
            kind(answer, Result(["b"], [["1"], [None]]), "a"),
            kind(answer, Result(["a"], rows), type_name="bigint"),
            kind(answer, Result(["b"], rows)),
            kind(answer, Result(error="PARSE_SYNTAX_ERROR")),
            kind(failure, Result(["a"], rows)),
            kind(failure, Result(error="SESSION_ENDED")),
        ]
        self.assertEqual(different, [Kind.DIFFERENT] * len(different))
