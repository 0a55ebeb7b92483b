import { histogram, skewOf, spread } from "../../charts/skew.js";
import { Timeline } from "../../charts/timeline.js";
import { h } from "../../lib/dom.js";
import { count, operatorAndPlace, plural, span } from "../../lib/format.js";
import {
  durationOf,
  durations,
  hue,
  runTime,
  size,
  statusOf,
  Tasks,
  unfinished,
  unlistedNote,
} from "../../lib/tasks.js";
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
      const query =
        stage.query !== null &&
        link(`/app/${application.report.id}/query/${stage.query}`, `Query ${stage.query}`);
      const failed = own.filter((task) => task.status === "FAILED");
      const running = unfinished(application).filter((task) => task.stage === Number(number));
      const [all, unlisted] = [[...own, ...running], unlistedNote(own, stage.succeeded)];
      const [times, skew] = [durations(stage, own), skewOf(stage, own, running)];
      const distribution = h("div.pair", {}, histogram(times, hue(number)), spread(times, own));
      const basis =
        size(times) < stage.succeeded
          ? `of ${count(size(times))} of the ${count(stage.succeeded)} tasks`
          : unlisted && "durations are within 5%, and the longest is exact";
      return [
        h(
          "div.tiles",
          { "data-key": "tiles" },
          tile(`Stage ${number}, of job ${stage.job}`, operator, query || place),
          tile(
            "Tasks",
            `${count(stage.succeeded)} of ${count(stage.tasks)}`,
            `${count(stage.failed)} failed${stage.killed ? `, ${count(stage.killed)} killed or preempted` : ""}`,
          ),
          tile("Duration", span(durationOf(stage, application)), badge(statusOf(stage, application))),
          tile("Skew", skew.view, skew.note || "the slowest task, against the median"),
        ),
        failed.length > 0 && failures(application, failed),
        failed.length === 0 && stage.failure !== null && card("Why it ended", null, failure(stage.failure)),
        times.length > 0 && card("Spread of tasks", basis, distribution),
        all.length > 0 && timeline.view(application, all, unlisted),
        card(
          "Tasks",
          unlisted,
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
  return table.view(tasks, (task) => `${task.partition} ${task.attempt} ${task.started}`, [
    { title: "Task", class: "", value: (task) => task.partition, cell: (task) => task.partition },
    { title: "Attempt", cell: (task) => task.attempt },
    { title: "Status", cell: (task) => badge(task.status) },
    { title: "Ran in", cell: (task) => executorLink(application, task) },
    { title: "Began after", value: (task) => task.started, cell: (task) => span(task.started - first) },
    {
      title: "Duration",
      value: (task) => runTime(task.metrics),
      cell: (task) => (task.failure === null || runTime(task.metrics) ? span(runTime(task.metrics)) : "–"),
    },
    ...sizeColumns(tasks, (task) => task.metrics),
  ]);
}
