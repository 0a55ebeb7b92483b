import { histogram, skewOf, spread } from "../../charts/skew.js";
import { Timeline } from "../../charts/timeline.js";
import { h } from "../../lib/dom.js";
import { count, operatorAndPlace, plural, span } from "../../lib/format.js";
import { durationOf, hue, runTime, statusOf, Tasks, unfinished } from "../../lib/tasks.js";
import { badge, card, empty, failure, link, sizeColumns, Table, tile } from "../../lib/widgets.js";

const SHOWN_FAILURES = 20;

/** @returns {Tab} */
export function stage(/** @type {string} */ number) {
  const [tasks, timeline, table] = [new Tasks(), new Timeline(), new Table("Duration")];
  return {
    load: (application) => tasks.load(application),
    view(application) {
      const [stage, own] = [application.work.stages[Number(number)], tasks.of(Number(number))];
      if (!stage)
        return card(
          "Stage",
          null,
          empty(`There is no stage ${number}`, "The overview lists those that are kept."),
        );
      const [operator, place] = operatorAndPlace(stage.name);
      const failed = own.filter((task) => task.failure !== null);
      const all = [...own, ...unfinished(application).filter((task) => task.stage === Number(number))];
      const unrecorded = stage.succeeded - (own.length - failed.length);
      const distribution = h("div.pair", {}, histogram(own, hue(number)), spread(own));
      return [
        h(
          "div.tiles",
          { "data-key": "tiles" },
          tile(`Stage ${number}, of job ${stage.job}`, operator, place),
          tile(
            "Tasks",
            `${count(stage.succeeded)} of ${count(stage.tasks)}`,
            `${count(stage.failed)} failed`,
          ),
          tile("Duration", span(durationOf(stage, application)), badge(statusOf(stage, application))),
          tile("Skew", skewOf(own).view, "the slowest task, against the median"),
        ),
        failed.length > 0 && failures(application, failed),
        failed.length === 0 && stage.failure !== null && card("Why it ended", null, failure(stage.failure)),
        own.length > failed.length && card("Spread of tasks", null, distribution),
        all.length > 0 && timeline.view(application, all),
        card(
          "Tasks",
          unrecorded > 0 && `${count(unrecorded)} more were only counted`,
          all.length > 0
            ? taskTable(table, application, all)
            : empty("No task is recorded", "One shows once it has ended, or has run for half a second."),
        ),
      ];
    },
  };
}

function executorLink(/** @type {Application} */ { report, work }, /** @type {Task} */ task) {
  const executor = work.executors[task.executor];
  const text = `executor ${task.executor}`;
  return executor
    ? [link(`/app/${report.id}/logs/${executor.container}`, text), ` on ${executor.node}`]
    : text;
}

function failures(/** @type {Application} */ application, /** @type {Task[]} */ failed) {
  const items = failed.slice(0, SHOWN_FAILURES).map((task, index) => {
    const summary = h("summary", {}, `Task ${task.partition}, attempt ${task.attempt}`);
    const where = h("p.muted", {}, "It ran in ", executorLink(application, task));
    return h("details", { open: index === 0 }, summary, where, failure(task.failure ?? ""));
  });
  const note =
    failed.length > items.length
      ? `the first ${items.length} of ${count(failed.length)}`
      : plural(failed.length, "attempt");
  return h("div.failed", { "data-key": "failed" }, card("Failed tasks", note, items));
}

function taskTable(
  /** @type {Table} */ table,
  /** @type {Application} */ application,
  /** @type {Task[]} */ tasks,
) {
  const first = tasks.reduce((least, task) => Math.min(least, task.started), Number.POSITIVE_INFINITY);
  const status = (/** @type {Task} */ { isUnfinished, failure }) =>
    statusOf({ failure, ended: isUnfinished ? null : 0 }, application);
  return table.view(tasks, (task) => `${task.partition} ${task.attempt} ${task.started}`, [
    { title: "Task", class: "", value: (task) => task.partition, cell: (task) => task.partition },
    { title: "Attempt", cell: (task) => task.attempt },
    { title: "Status", cell: (task) => badge(status(task)) },
    { title: "Ran in", cell: (task) => executorLink(application, task) },
    { title: "Began after", value: (task) => task.started, cell: (task) => span(task.started - first) },
    {
      title: "Duration",
      value: (task) => runTime(task.metrics),
      cell: (task) => (task.failure === null ? span(runTime(task.metrics)) : "–"),
    },
    ...sizeColumns(tasks, (task) => task.metrics),
  ]);
}
