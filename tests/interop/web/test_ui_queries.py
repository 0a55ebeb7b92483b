"""The pages of SQL queries. $NMHOST_SQL_MODULE names a driver to use in place of the built-in one."""

import os
import re

from browser import BrowserTest
from playwright.sync_api import expect
from support import ROOT
from test_ui import MARKUP

COUNT = "SELECT count(*) AS n FROM range(70000000) WHERE id % 7 = 0"


class Queries(BrowserTest):
    def run_sql(self, script: str) -> str:
        if module := os.environ.get("NMHOST_SQL_MODULE"):
            self.alice.env["NMHOST_SQL_MODULE"] = str(ROOT / module)
        # This waits for the first compilation, which takes longer than `finish` would.
        self.alice.run("sql --master yarn --conf hive.cli.errors.ignore=true -e", script)
        return str(self.alice.get("/ws/v1/cluster/apps").json()["apps"]["app"][0]["id"])

    def test_a_query_shows_its_text_and_plan_and_leads_to_its_stages(self) -> None:
        self.visit(self.alice, self.run_sql(f"{COUNT}; SELECT missing"))
        self.follow("Queries")
        rows = self.card("Queries").locator("tbody tr")
        expect(rows).to_have_text([re.compile("SELECT missing.*Failed"), re.compile("range.*Succeeded")])
        rows.last.get_by_role("link").click()
        expect(self.card("Statement")).to_contain_text(COUNT)
        expect(self.card("Plan").get_by_role("cell", name="10,000,000", exact=True).first).to_be_visible()
        stage = self.card("Plan").get_by_role("link").first
        expect(self.card("Stages")).to_contain_text(f"{stage.inner_text()}:")
        stage.click()
        expect(self.card("Tasks")).to_contain_text("Succeeded")
        self.follow(re.compile(r"^Query \d+$"))
        expect(self.card("Statement")).to_contain_text(COUNT)
        self.page.goto(re.sub(r"\d+$", "99", self.page.url))
        expect(self.page.get_by_text("There is no query 99")).to_be_visible()

    def test_markup_in_a_statement_its_plan_and_its_failure_stays_text(self) -> None:
        self.visit(
            self.alice, self.run_sql(f"{COUNT} AND CAST(id AS STRING) <> '{MARKUP}'; SELECT `{MARKUP}`")
        )
        for row, titles in [(0, ["Statement", "Failure"]), (1, ["Statement", "Plan"])]:
            self.follow("Queries")
            expect(self.card("Queries")).to_contain_text(MARKUP)
            self.card("Queries").get_by_role("link").nth(row).click()
            for title in titles:
                expect(self.card(title)).to_contain_text("<img src=x onerror=")
            expect(self.page.locator("main img, main script")).to_have_count(0)
            self.assertIsNone(self.page.evaluate("window.ran"))
