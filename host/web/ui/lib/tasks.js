// An application's tasks, and what can be worked out from them and from its stages.

import { get } from "./api.js";
import { count } from "./format.js";

export class Tasks {
  /** @type {Task[]} */
  all = [];
  /** @type {Map<number, Task[]>} */
  #byStage = new Map();
  #began = 0;

  /** Asks only for those that are new. */
  async load(/** @type {Application} */ { report, work, recorded_tasks }) {
    if (work.began !== this.#began) [this.all, this.#began] = [[], work.began];
    while (this.all.length < recorded_tasks) {
      /** @type {TaskRow[]} */
      const rows = await get(`applications/${report.id}/tasks?from=${this.all.length}`);
      if (rows.length === 0) break;
      for (const [stage, partition, attempt, executor, ended, status, failure, metrics] of rows) {
        const started = ended - (metrics.run_micros ?? 0);
        this.all.push({ stage, partition, attempt, executor, started, ended, status, failure, metrics });
      }
    }
    this.#byStage = Map.groupBy(this.all, (task) => task.stage);
  }

  of(/** @type {number} */ stage) {
    return this.#byStage.get(stage) ?? [];
  }
}

/**
 * The tasks that run, or that ran when the application was ended.
 * @returns {Task[]}
 */
export function unfinished(/** @type {Application} */ application) {
  return application.running_tasks.map((task) => {
    const ended = Math.max(lastMoment(application), task.started);
    return {
      ...task,
      ended,
      status: statusOf({ failure: null, ended: null }, application),
      failure: null,
      metrics: { run_micros: ended - task.started },
      isUnfinished: true,
    };
  });
}

/** @type {Record<string, (metrics: Metrics) => number>} */
export const SIZES = {
  Input: (metrics) => metrics.input_bytes ?? 0,
  "Shuffle read": (metrics) => (metrics.shuffle_local_bytes ?? 0) + (metrics.shuffle_remote_bytes ?? 0),
  "Shuffle write": (metrics) => metrics.shuffle_written_bytes ?? 0,
  Spill: (metrics) => metrics.spilled_bytes ?? 0,
  Output: (metrics) => metrics.output_bytes ?? 0,
};

/**
 * The rows that go with the `SIZES`. A module built with an earlier SDK counts none, so 0 is not shown.
 * @type {Record<string, (metrics: Metrics) => number>}
 */
export const ROWS = {
  Input: (metrics) => metrics.input_records ?? 0,
  "Shuffle read": (metrics) => metrics.shuffle_read_records ?? 0,
  "Shuffle write": (metrics) => metrics.shuffle_written_records ?? 0,
  Output: (metrics) => metrics.output_records ?? 0,
};

export function runTime(/** @type {Metrics} */ metrics) {
  return metrics.run_micros ?? 0;
}

/**
 * That measure of the tasks that succeeded, in rising order.
 * @returns {Spread}
 */
export function sorted(/** @type {Task[]} */ tasks, /** @type {(metrics: Metrics) => number} */ measure) {
  const succeeded = tasks.filter((task) => task.status === "SUCCEEDED");
  return Array.from(Float64Array.from(succeeded, (task) => measure(task.metrics)).sort(), (value) => [
    value,
    1,
  ]);
}

/**
 * The durations of a stage's successful tasks. Those that are not listed are known to within 5%.
 * @returns {Spread}
 */
export function durations(/** @type {Stage} */ stage, /** @type {Task[]} */ tasks) {
  const listed = sorted(tasks, runTime);
  const slowest = listed.at(-1)?.[0] ?? Number.POSITIVE_INFINITY;
  /** @type {Spread} */
  const others = Object.entries(stage.other_durations).map(([time, tasks]) => [
    Math.min(Number(time), slowest),
    tasks,
  ]);
  return [...listed, ...others].sort(([a], [b]) => a - b);
}

export function size(/** @type {Spread} */ spread) {
  return spread.reduce((sum, [, tasks]) => sum + tasks, 0);
}

export function quantile(/** @type {Spread} */ spread, /** @type {number} */ part) {
  let left = Math.floor(part * (size(spread) - 1));
  for (const [value, tasks] of spread) {
    left -= tasks;
    if (left < 0) return value;
  }
  return 0;
}

/** Says so if some tasks are only counted, and so are not in `tasks`. */
export function unlistedNote(/** @type {Task[]} */ tasks, /** @type {number} */ succeeded) {
  const unlisted = succeeded - tasks.filter((task) => task.status === "SUCCEEDED").length;
  return unlisted > 0 && `${count(unlisted)} more tasks were only counted`;
}

/** When the application ended, or else now, in microseconds. */
export function lastMoment(/** @type {Outline} */ { report, now }) {
  return 1000 * (report.finished_at ?? now);
}

export function statusOf(
  /** @type {Pick<Job, "failure" | "ended">} */ part,
  /** @type {Application} */ { report, is_history_cut },
) {
  if (part.failure !== null) return "FAILED";
  if (part.ended !== null) return "SUCCEEDED";
  if (is_history_cut) return "UNKNOWN";
  return report.finished_at === null ? "RUNNING" : "KILLED";
}

export function durationOf(/** @type {Stage | Job | Query} */ part, /** @type {Application} */ application) {
  return (part.ended ?? lastMoment(application)) - part.started;
}

/** The class that gives a stage its colour, the same in every chart. */
export function hue(/** @type {number | string} */ stage) {
  return `hue${Number(stage) % 6}`;
}
