"""The rows that a job read, shuffled and wrote, over REST, in the web UI and on the command line."""

import re
import subprocess
from typing import Any

from browser import BrowserTest
from playwright.sync_api import expect
from support import NMHOST, PATIENCE

LINES = 1234


class Rows(BrowserTest):
    def setUp(self) -> None:
        super().setUp()
        (self.cluster.folder / "lines").write_text("".join(f"line {number}\n" for number in range(LINES)))

    def sort(self) -> str:
        return self.alice.finish(self.alice.start("example --dir-rw . sort lines sorted"))

    def test_sparks_routes_count_the_records_of_stages_and_tasks(self) -> None:
        application = self.sort()
        stages = self.alice.get(f"/api/v1/applications/{application}/stages?details=true").json()
        # The newest is first. An earlier stage may have sampled the keys.
        last, first = stages[:2]
        fields = [
            ("inputRecords", "inputMetrics", "recordsRead"),
            ("shuffleWriteRecords", "shuffleWriteMetrics", "recordsWritten"),
            ("shuffleReadRecords", "shuffleReadMetrics", "recordsRead"),
            ("outputRecords", "outputMetrics", "recordsWritten"),
        ]
        for stage, expected in [(first, [LINES, LINES, 0, 0]), (last, [0, 0, LINES, LINES])]:
            tasks: list[Any] = [task["taskMetrics"] for task in stage["tasks"].values()]
            self.assertEqual([stage[total] for total, _, _ in fields], expected)
            self.assertEqual([sum(task[kind][name] for task in tasks) for _, kind, name in fields], expected)
        self.assertRegex(self.alice.run("app status", application), r"Output +.*B, 1,234 rows")

    def test_the_page_shows_each_stages_rows_and_what_was_saved(self) -> None:
        self.visit(self.alice, self.sort())
        titles = ["Input / rows", "Shuffle read / rows", "Shuffle write / rows", "Output / rows"]
        expect(self.card("Stages").locator("th", has_text="/ rows")).to_have_text(titles)
        stages, full = self.card("Stages").locator("tbody tr"), re.compile(r"B / 1,234$")
        # The map stage also fetches the sort's bounds, which are not rows.
        of_last, of_map = ["–", full, "–", full], [full, re.compile(r"^\d+ B$"), full, "–"]
        for stage, expected in [(stages.nth(0), of_last), (stages.nth(1), of_map)]:
            # The sizes follow the duration and the skew.
            for place, text in enumerate(expected, 2):
                expect(stage.locator("td.number").nth(place)).to_have_text(text)
        saved = self.card("Saved output").get_by_role("cell")
        expect(saved.nth(0)).to_contain_text("sorted")
        expect(saved.nth(1)).to_have_text("1,234")
        stages.first.get_by_role("link").click()
        expect(self.card("Tasks")).to_contain_text("Output / rows")
        expect(self.card("Spread of tasks")).to_contain_text("Output rows")

    def test_a_commands_last_lines_say_what_it_wrote(self) -> None:
        for number, mode in enumerate(["--master local", "--deploy-mode client", "--deploy-mode cluster"]):
            command: list[Any] = [NMHOST, *f"example {mode} --dir-rw . sort lines out{number}".split()]
            folder, env = self.cluster.folder, self.alice.env
            done = subprocess.run(
                command, cwd=folder, env=env, capture_output=True, text=True, timeout=PATIENCE
            )
            self.assertEqual(done.returncode, 0, done.stderr)
            wrote = rf"^nmhost: wrote 1,234 rows to \S*out{number} \(\d+ files?, [\d.]+ KiB\)$"
            self.assertRegex(done.stderr.splitlines()[-2], wrote)
