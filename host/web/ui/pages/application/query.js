// One SQL statement: its text, its plan as it ran, and its stages.

import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, moment, plural, span } from "../../lib/format.js";
import { durationOf, runTime, statusOf, Tasks } from "../../lib/tasks.js";
import { badge, card, empty, failure, gauge, link, meter, Table, tile } from "../../lib/widgets.js";
import { stageTable } from "./overview.js";

/** Deeper operators are indented no further, so that their names stay in view. */
const MAX_INDENT = 16;

/** @returns {Tab} */
export function query(/** @type {string} */ number) {
  const [tasks, table] = [new Tasks(), new Table()];
  /** @type {QueryDetails | null} */
  let details = null;
  let isFinal = false;
  return {
    async load(application) {
      await tasks.load(application);
      const query = application.work.queries.latest[number];
      if (!query || isFinal) return;
      details = await get(`applications/${application.report.id}/queries/${number}`);
      isFinal = query.ended !== null;
    },
    view(application) {
      const query = application.work.queries.latest[number];
      if (!query || !details)
        return card(
          "Query",
          null,
          empty(`There is no query ${number}`, "Queries lists those that are kept."),
        );
      const own = Object.entries(application.work.stages).filter(([, it]) => it.query === Number(number));
      const total = (/** @type {(stage: Stage) => number} */ measure) =>
        own.reduce((sum, [, stage]) => sum + measure(stage), 0);
      const succeeded = total((stage) => stage.succeeded);
      return [
        h(
          "div.tiles",
          { "data-key": "tiles" },
          tile(
            `Query ${number}`,
            badge(statusOf(query, application)),
            `started ${moment(query.started / 1000)}`,
          ),
          tile("Duration", span(durationOf(query, application)), plural(own.length, "stage")),
          tile("Task time", span(total((stage) => runTime(stage.totals))), `in ${plural(succeeded, "task")}`),
        ),
        card("Statement", details.is_text_cut && "only its start is kept", h("pre", {}, details.text)),
        query.failure !== null &&
          h("div.failed", { "data-key": "failed" }, card("Failure", null, failure(query.failure))),
        planCard(application, query, details, own),
        own.length > 0 && card("Stages", null, stageTable(table, application, tasks, own)),
      ];
    },
  };
}

function planCard(
  /** @type {Application} */ application,
  /** @type {Query} */ query,
  /** @type {QueryDetails} */ { plan, is_plan_cut },
  /** @type {[string, Stage][]} */ own,
) {
  if (plan.length === 0) {
    const isRunning = statusOf(query, application) === "RUNNING";
    return isRunning && card("Plan", null, empty("No plan yet", "It shows once the query has ended."));
  }
  const byName = Map.groupBy(own, ([, stage]) => stage.name);
  const slowest = Math.max(...plan.flatMap((stage) => stage.operators.map((operator) => operator.micros)));
  const stageRows = (/** @type {QueryStage} */ stage) => {
    const links = (byName.get(stage.name) ?? []).map(([number]) => [
      "  ·  ",
      link(`/app/${application.report.id}/stage/${number}`, `Stage ${number}`),
    ]);
    const about = h("span.muted", {}, `  ·  ${plural(stage.tasks, "task")}`, links);
    const title = h("tr", {}, h("th", { scope: "rowgroup", colspan: 3 }, stage.name, about));
    return h("tbody", {}, title, stage.operators.map(operatorRow));
  };
  const operatorRow = (/** @type {QueryOperator} */ { depth, name, detail, rows, micros }) =>
    h(
      "tr",
      {},
      h(
        "td.statement",
        { style: `padding-left:${20 + 16 * Math.min(depth, MAX_INDENT)}px` },
        h("div.main", {}, name),
        h("div.note", {}, detail),
      ),
      h("td.number", {}, count(rows)),
      h("td", {}, gauge(meter(micros, slowest), span(micros))),
    );
  const titles = [
    h("th", { scope: "col" }, "Operator"),
    h("th.number", { scope: "col" }, "Rows"),
    h("th", { scope: "col" }, "Time"),
  ];
  return card(
    "Plan",
    is_plan_cut ? "only its first operators are kept" : "rows and times are sums over a stage's tasks",
    h("div.scroll", {}, h("table.plan", {}, h("thead", {}, h("tr", {}, titles)), plan.map(stageRows))),
  );
}
