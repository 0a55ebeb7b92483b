// An application's SQL statements, the newest first.

import { count } from "../../lib/format.js";
import { card, empty, link, stacked, Table } from "../../lib/widgets.js";
import { statusAndTimes } from "./columns.js";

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
      /** @type {Column<typeof rows[0]>[]} */
      const shared = statusAndTimes(application);
      const view = table.view(rows, (row) => row.number, [
        { title: "Query", class: "statement", cell: name },
        ...shared,
      ]);
      return card("Queries", rows.length < all && `the latest ${count(rows.length)} of ${count(all)}`, view);
    },
  };
}
