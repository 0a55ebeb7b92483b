import { stageGraph } from "../../charts/graph.js";
import { skewOf } from "../../charts/skew.js";
import { Timeline } from "../../charts/timeline.js";
import { h } from "../../lib/dom.js";
import { bytes, count, moment, operatorAndPlace, plural, resources, span } from "../../lib/format.js";
import {
  durationOf,
  hue,
  runTime,
  SIZES,
  statusOf,
  Tasks,
  unfinished,
  unlistedNote,
} from "../../lib/tasks.js";
import {
  badge,
  card,
  dash,
  empty,
  failure,
  gauge,
  link,
  meter,
  sizeColumns,
  stacked,
  Table,
  tile,
} from "../../lib/widgets.js";
import { statusAndTimes } from "./columns.js";
import { containers } from "./containers.js";

/** A shortage that is this young is only the usual wait for an answer. */
const SHORTAGE_MILLIS = 1000;

/** @returns {Tab} */
export function overview() {
  const [tasks, timeline, stages, jobs] = [new Tasks(), new Timeline(), new Table(), new Table()];
  const [ofOthers, saves] = [containers(), new Table()];
  return {
    load: (application) => tasks.load(application),
    view(application) {
      const { work, report } = application;
      if (work.counts.jobs === 0 && report.kind !== "SPARK")
        return [troubles(application), ofOthers.view(application)];
      if (work.counts.jobs === 0) {
        const text =
          "Stages and tasks show here once a job runs an action. Containers and Logs have the rest.";
        const isWaiting = report.waiting || report.state === "ACCEPTED";
        const title = report.exit
          ? "It ran no stages"
          : isWaiting
            ? "It is waiting to start"
            : "No stages yet";
        return [
          troubles(application),
          card("Stages", null, empty(application.is_history_cut ? "Its stages are not known" : title, text)),
          savedOutput(saves, application),
        ];
      }
      const shown = (/** @type {object} */ kept, /** @type {number} */ all) =>
        Object.keys(kept).length < all && `the latest ${count(Object.keys(kept).length)} of ${count(all)}`;
      return [
        troubles(application),
        tiles(application),
        savedOutput(saves, application),
        stageGraph(application),
        timeline.view(
          application,
          [...tasks.all, ...unfinished(application)],
          unlistedNote(tasks.all, work.counts.succeeded_tasks),
        ),
        card("Stages", shown(work.stages, work.counts.stages), stageTable(stages, application, tasks)),
        card("Jobs", shown(work.jobs, work.counts.jobs), jobTable(jobs, application)),
      ];
    },
  };
}

function troubles(/** @type {Application} */ { report, work, is_history_cut }) {
  const textOf = (/** @type {Exit} */ { message, code, backtrace }) =>
    (message || `It exited with code ${code}.`) + (backtrace && `\nbacktrace:\n${backtrace}`);
  const shortages = report.requests.filter((request) => report.waiting || request.waited >= SHORTAGE_MILLIS);
  const notices = shortages.map(({ is_master, count, resources: size, reason }) => {
    const what = is_master ? "its ApplicationMaster" : plural(count, "container");
    return h("div.notice.warn", {}, h("strong", {}, `Waiting for ${what} of ${resources(size)}: `), reason);
  });
  const cut = "Its event log ends early, so the figures here leave out its later jobs, stages and tasks.";
  if (is_history_cut) notices.push(h("div.notice.warn", {}, cut));
  const earlier = report.failed_attempts.map((exit, index) =>
    h("details", {}, h("summary", {}, `Attempt ${index + 1} failed`), failure(textOf(exit))),
  );
  if (report.exit && report.final_status === "KILLED")
    notices.push(h("div.notice.idle", {}, textOf(report.exit)));
  // A driver that only passes a job's error on has no backtrace of its own. The task's is the one to show.
  const job = Object.values(work.jobs).findLast((job) => job.failure !== null);
  const [number] =
    Object.entries(work.stages).findLast(([, stage]) => stage.failure !== null && stage.failed > 0) ?? [];
  const ways = [
    number && link(`/app/${report.id}/stage/${number}`, `Failed tasks of stage ${number}`),
    link(`/app/${report.id}/logs`, "Logs"),
  ];
  const exit = report.final_status === "FAILED" && report.exit;
  const cause = exit && !exit.backtrace && job && failure(`${job.name} failed: ${job.failure}`);
  return [
    notices.length > 0 && h("div.content", { "data-key": "notices" }, notices),
    exit && h("div.failed", { "data-key": "failure" }, card("Failure", ways, failure(textOf(exit)), cause)),
    earlier.length > 0 && card("Earlier attempts", null, earlier),
  ];
}

function tiles(/** @type {Application} */ { work }) {
  // Only a task that has succeeded reports its figures.
  const known = (/** @type {string} */ figure) => (work.counts.succeeded_tasks > 0 ? figure : dash());
  const running = Object.values(work.stages).filter((stage) => stage.ended === null);
  const total = (/** @type {(metrics: Metrics) => number} */ measure) =>
    running.reduce((sum, stage) => sum + measure(stage.totals), measure(work.counts.totals));
  const snapshots = Object.values(work.jobs).map((job) => job.snapshot);
  const shipped = snapshots.reduce((sum, snapshot) => sum + snapshot.changed_bytes, 0);
  const { succeeded_tasks, failed_tasks, stages } = work.counts;
  const spill = total(SIZES.Spill);
  return h(
    "div.tiles",
    { "data-key": "tiles" },
    tile(
      "Tasks",
      count(succeeded_tasks),
      failed_tasks ? h("span.alarm", {}, `${count(failed_tasks)} failed`) : `in ${plural(stages, "stage")}`,
    ),
    tile("Task time", known(span(total(runTime))), `on ${plural(work.counts.executors, "executor")}`),
    tile(
      "Input",
      known(bytes(total(SIZES.Input))),
      succeeded_tasks ? `${bytes(total(SIZES.Output))} of output` : "no task has succeeded",
    ),
    tile(
      "Shuffle",
      known(bytes(total(SIZES["Shuffle write"]))),
      succeeded_tasks > 0 && `${bytes(total((it) => it.shuffle_remote_bytes ?? 0))} between nodes`,
    ),
    tile(
      "Spill",
      known(bytes(spill)),
      spill ? h("span.caution", {}, "more memory would help") : succeeded_tasks ? "all fit in memory" : "",
    ),
    tile(
      "Snapshot",
      bytes(Math.max(...snapshots.map((snapshot) => snapshot.bytes))),
      `${bytes(shipped)} shipped${snapshots.length < work.counts.jobs ? `, in the latest ${count(snapshots.length)} jobs` : ""}`,
    ),
  );
}

function savedOutput(/** @type {Table} */ table, /** @type {Application} */ { work }) {
  const { saves, unlisted } = work.outputs;
  if (saves.length === 0) return null;
  const rows = saves.map((save, number) => ({ ...save, number }));
  const note = unlisted > 0 && `the first ${count(rows.length)} of ${count(rows.length + unlisted)} saves`;
  const view = table.view(rows, (row) => row.number, [
    { title: "Path", class: "path", cell: (row) => row.path },
    { title: "Rows", value: (row) => row.rows, cell: (row) => count(row.rows) },
    { title: "Files", value: (row) => row.files, cell: (row) => count(row.files) },
    {
      title: "Partitions",
      value: (row) => row.partitions,
      cell: (row) => (row.partitions ? count(row.partitions) : dash()),
    },
    { title: "Size", value: (row) => row.bytes, cell: (row) => bytes(row.bytes) },
    { title: "Published", value: (row) => row.published, cell: (row) => moment(row.published / 1000) },
  ]);
  return card("Saved output", note, view);
}

export function stageTable(
  /** @type {Table} */ table,
  /** @type {Application} */ application,
  /** @type {Tasks} */ tasks,
  stages = Object.entries(application.work.stages),
) {
  const rows = stages.map(([number, stage]) => ({ ...stage, number })).reverse();
  const name = (/** @type {typeof rows[0]} */ row) => {
    const [operator, place] = operatorAndPlace(row.name);
    const text = link(
      `/app/${application.report.id}/stage/${row.number}`,
      `Stage ${row.number}: ${operator}`,
    );
    return stacked([h(`i.swatch.${hue(row.number)}`), text], place);
  };
  const progress = (/** @type {typeof rows[0]} */ row) => {
    const text = `${count(row.succeeded)} of ${count(row.tasks)}${row.failed ? `, ${count(row.failed)} failed` : ""}`;
    return gauge(meter(row.succeeded, row.tasks, hue(row.number)), text);
  };
  const running = Map.groupBy(unfinished(application), (task) => task.stage);
  const skew = (/** @type {typeof rows[0]} */ row) =>
    skewOf(row, tasks.of(Number(row.number)), running.get(Number(row.number)) ?? []);
  return table.view(rows, (row) => row.number, [
    { title: "Stage", class: "name", cell: name },
    { title: "Status", cell: (row) => badge(statusOf(row, application)) },
    { title: "Tasks", cell: progress },
    {
      title: "Duration",
      value: (row) => durationOf(row, application),
      cell: (row) => span(durationOf(row, application)),
    },
    { title: "Skew", value: (row) => skew(row).ratio, cell: (row) => skew(row).view },
    ...sizeColumns(rows, (row) => row.totals),
  ]);
}

function jobTable(/** @type {Table} */ table, /** @type {Application} */ application) {
  const rows = Object.entries(application.work.jobs)
    .map(([number, job]) => ({ ...job, number }))
    .reverse();
  const name = (/** @type {typeof rows[0]} */ row) => {
    const [operator, place] = operatorAndPlace(row.name);
    const query =
      row.query !== null && link(`/app/${application.report.id}/query/${row.query}`, `Query ${row.query}`);
    return stacked(`Job ${row.number}: ${operator}`, query || place);
  };
  /** @type {Column<typeof rows[0]>[]} */
  const shared = statusAndTimes(application);
  return table.view(rows, (row) => row.number, [
    { title: "Job", class: "name", cell: name },
    ...shared,
    { title: "Snapshot", value: (row) => row.snapshot.bytes, cell: (row) => bytes(row.snapshot.bytes) },
    {
      title: "Shipped",
      value: (row) => row.snapshot.changed_bytes,
      cell: (row) => bytes(row.snapshot.changed_bytes),
    },
  ]);
}
