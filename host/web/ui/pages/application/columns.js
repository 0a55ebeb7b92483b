// The columns that the tables of jobs and of queries share.

import { moment, span } from "../../lib/format.js";
import { durationOf, statusOf } from "../../lib/tasks.js";
import { badge, stacked } from "../../lib/widgets.js";

/**
 * @template {Job | Query} T
 * @returns {Column<T>[]}
 */
export function statusAndTimes(/** @type {Application} */ application) {
  return [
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
  ];
}
