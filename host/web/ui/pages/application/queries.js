// An application's SQL statements, the newest first.

import { count, moment, span } from "../../lib/format.js";
import { durationOf, statusOf } from "../../lib/tasks.js";
import { badge, card, empty, link, stacked, Table } from "../../lib/widgets.js";

/** @returns {Tab} */
export function queries() {
  const table = new Table();
  return {
    view(application) {
      const { latest, count: all } = application.work.queries;
      const rows = Object.entries(latest)
        .map(([number, query]) => ({ ...query, number }))
        .reverse();
      if (rows.length === 0)
        return card("Queries", null, empty("No queries", "A SQL statement shows here once it has started."));
      const name = (/** @type {typeof rows[0]} */ row) =>
        stacked(link(`/app/${application.report.id}/query/${row.number}`, `Query ${row.number}`), row.name);
      const view = table.view(rows, (row) => row.number, [
        { title: "Query", class: "statement", cell: name },
        {
          title: "Status",
          class: "prose",
          cell: (row) => stacked(badge(statusOf(row, application)), row.failure?.split("\n")[0]),
        },
        { title: "Started", value: (row) => row.started, cell: (row) => moment(row.started / 1000) },
        {
          title: "Duration",
          value: (row) => durationOf(row, application),
          cell: (row) => span(durationOf(row, application)),
        },
      ]);
      return card("Queries", rows.length < all && `the latest ${count(rows.length)} of ${count(all)}`, view);
    },
  };
}
