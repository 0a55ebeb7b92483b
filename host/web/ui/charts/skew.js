// How evenly a stage's work is spread over its tasks.

import { h } from "../lib/dom.js";
import { bytes, count, percent, plural, span } from "../lib/format.js";
import { durations, quantile, ROWS, runTime, SIZES, size, sorted } from "../lib/tasks.js";
import { dash } from "../lib/widgets.js";

const BINS = 40;
const QUANTILES = { Least: 0, "25%": 0.25, Median: 0.5, "75%": 0.75, "99%": 0.99, Most: 1 };
/** Skew is pointed out from this ratio, if the lag is also so many microseconds, and such a part of the stage. */
const [NOTABLE_RATIO, NOTABLE_LAG, NOTABLE_PART] = [3, 100_000, 0.1];

/** One of the `unfinished` tasks may be the slowest already. */
export function skewOf(
  /** @type {Stage} */ stage,
  /** @type {Task[]} */ tasks,
  /** @type {Task[]} */ unfinished,
) {
  const times = durations(stage, tasks);
  const known = size(times);
  if (known === 0 || known + unfinished.length < 2) return { ratio: 0, view: dash(), note: "" };
  const straggler = unfinished.reduce((most, task) => Math.max(most, runTime(task.metrics)), 0);
  const [median, slowest] = [quantile(times, 0.5), Math.max(quantile(times, 1), straggler)];
  const ratio = slowest / Math.max(median, 1);
  const whole =
    [...tasks, ...unfinished].reduce((last, task) => Math.max(last, task.ended), 0) - stage.started;
  const isNotable = ratio >= NOTABLE_RATIO && slowest - median >= Math.max(NOTABLE_LAG, NOTABLE_PART * whole);
  const [isGrowing, isPartial] = [straggler === slowest, known < stage.succeeded];
  const took = isGrowing ? `has run for ${span(slowest)} so far` : `took ${span(slowest)}`;
  const among = isPartial ? `, of ${count(known)} of the ${count(stage.succeeded)} tasks` : "";
  const note = `The slowest task ${took}, and the median ${known > tasks.length ? "about " : ""}${span(median)}${among}`;
  const text = `${isGrowing ? "≥ " : ""}${ratio < 10 ? ratio.toFixed(1) : count(Math.round(ratio))}×`;
  return {
    ratio,
    note,
    view: h(isNotable ? "span.caution" : "span", { title: note }, text, isPartial && " (partial)"),
  };
}

/** Its axis is logarithmic, so that one straggler does not squeeze all the others into one column. */
export function histogram(/** @type {Spread} */ times, /** @type {string} */ hue) {
  const log = (/** @type {number} */ time) => Math.log(Math.max(time, 1));
  const least = log(quantile(times, 0));
  const width = log(quantile(times, 1)) - least || 1;
  const bins = Array.from({ length: BINS }, () => 0);
  for (const [time, tasks] of times)
    bins[Math.min(Math.floor((BINS * (log(time) - least)) / width), BINS - 1)] += tasks;
  const [top, at] = [Math.max(...bins), (/** @type {number} */ part) => span(Math.exp(least + part * width))];
  const bar = (/** @type {number} */ tasks, /** @type {number} */ index) => {
    const title = `${plural(tasks, "task")} from ${at(index / BINS)} to ${at((index + 1) / BINS)}`;
    return h("i", { title, style: `height:${tasks ? `max(3px,${percent(tasks, top)})` : 0}` });
  };
  return h(
    `figure.chart.${hue}`,
    {},
    h("figcaption", {}, h("strong", {}, "Tasks by duration"), h("span.muted", {}, "logarithmic")),
    h("div.scale", {}, h("span", {}, count(top)), h("span", {}, "0")),
    h("div.plot.bars", { role: "img", "aria-label": `Durations from ${at(0)} to ${at(1)}` }, bins.map(bar)),
    h(
      "div.axis",
      {},
      [0, 0.5, 1].map((part) => h("span", {}, at(part))),
    ),
  );
}

export function spread(/** @type {Spread} */ times, /** @type {Task[]} */ tasks) {
  const row = (
    /** @type {string} */ name,
    /** @type {Spread} */ values,
    /** @type {(value: number) => string} */ format,
  ) => {
    const title = size(values) < size(times) ? `${name}, of ${count(size(values))} tasks` : name;
    const cells = Object.values(QUANTILES).map((part) => h("td.number", {}, format(quantile(values, part))));
    return quantile(values, 1) > 0 && h("tr", {}, h("th", { scope: "row" }, title), cells);
  };
  const sizes = Object.entries(SIZES).map(([name, measure]) => [
    row(name, sorted(tasks, measure), bytes),
    name in ROWS && row(`${name} rows`, sorted(tasks, ROWS[name]), count),
  ]);
  const rows = [row("Duration", times, span), sizes];
  const titles = Object.keys(QUANTILES).map((title) => h("th.number", { scope: "col" }, title));
  const head = h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Per task"), titles));
  return h("div.scroll.inset", {}, h("table", {}, head, h("tbody", {}, rows)));
}
