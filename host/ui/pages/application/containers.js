import { count, moment, resources, span } from "../../lib/format.js";
import { lastMoment, runTime } from "../../lib/tasks.js";
import { badge, card, empty, link, sizeColumns, stacked, Table } from "../../lib/widgets.js";

/** @returns {Tab} */
export function containers() {
  const [executorTable, containerTable] = [new Table(), new Table()];
  return {
    view(application) {
      const none = empty("No containers", "None has been granted.");
      return [
        Object.keys(application.work.executors).length > 0 &&
          card("Executors", null, executors(executorTable, application)),
        card(
          "Containers",
          "a name leads to its log",
          application.containers.length > 0 ? all(containerTable, application) : none,
        ),
      ];
    },
  };
}

function executors(/** @type {Table} */ table, /** @type {Application} */ { work, report }) {
  const rows = Object.entries(work.executors).map(([number, executor]) => ({ ...executor, number }));
  const state = (/** @type {Executor} */ { removed, removal }) =>
    stacked(
      badge(removed === null && report.finished_at === null ? "RUNNING" : "ENDED"),
      removal?.split("\n")[0],
    );
  return table.view(rows, (row) => row.number, [
    {
      title: "Executor",
      cell: (row) =>
        stacked(link(`/app/${report.id}/logs/${row.container}`, `Executor ${row.number}`), row.node),
    },
    { title: "State", class: "prose", cell: state },
    { title: "Size", cell: (row) => resources(row.resources) },
    { title: "Tasks", value: (row) => row.succeeded, cell: (row) => count(row.succeeded) },
    { title: "Failed", value: (row) => row.failed, cell: (row) => count(row.failed) },
    { title: "Task time", value: (row) => runTime(row.totals), cell: (row) => span(runTime(row.totals)) },
    ...sizeColumns(rows, (row) => row.totals),
  ]);
}

function all(/** @type {Table} */ table, /** @type {Application} */ application) {
  const life = (/** @type {Container} */ { granted_at, finished_at }) =>
    (finished_at === null ? lastMoment(application) : 1000 * finished_at) - 1000 * granted_at;
  const status = (/** @type {Container} */ { exit }) => {
    if (!exit) return "RUNNING";
    if (exit.cause === "Killed" || exit.cause === "Preempted") return "ENDED";
    return exit.code === 0 ? "SUCCEEDED" : "FAILED";
  };
  const ending = (/** @type {Container} */ { id, exit }) =>
    exit && exit.code !== 0 && (exit.message.replace(id, "it") || `exit code ${exit.code}`);
  const name = (/** @type {Container} */ { id, node }) =>
    stacked(
      link(`/app/${application.report.id}/logs/${id}`, id),
      id.endsWith("_000001") ? `ApplicationMaster, on ${node}` : node,
    );
  return table.view(application.containers, (container) => container.id, [
    { title: "Container", cell: name },
    {
      title: "State",
      class: "prose",
      cell: (container) => stacked(badge(status(container)), ending(container)),
    },
    { title: "Size", cell: (container) => resources(container.resources) },
    {
      title: "Granted",
      value: (container) => container.granted_at,
      cell: (container) => moment(container.granted_at),
    },
    { title: "Duration", value: life, cell: (container) => span(life(container)) },
  ]);
}
