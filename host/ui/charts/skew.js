// How evenly a stage's work is spread over its tasks.

import { h } from "../lib/dom.js";
import { bytes, count, percent, plural, span } from "../lib/format.js";
import { quantile, runTime, SIZES, sorted } from "../lib/tasks.js";
import { dash } from "../lib/widgets.js";

const BINS = 40;
const QUANTILES = { Least: 0, "25%": 0.25, Median: 0.5, "75%": 0.75, "99%": 0.99, Most: 1 };
/** Skew is pointed out from this ratio, if the lag is also so many microseconds, and such a part of the stage. */
const [NOTABLE_RATIO, NOTABLE_LAG, NOTABLE_PART] = [3, 100_000, 0.1];

export function skewOf(/** @type {Task[]} */ tasks) {
  const times = sorted(tasks, runTime);
  if (times.length < 2) return { ratio: 0, view: dash() };
  const [median, slowest] = [quantile(times, 0.5), quantile(times, 1)];
  const ratio = slowest / Math.max(median, 1);
  const whole = tasks[tasks.length - 1].ended - tasks[0].started;
  const isNotable = ratio >= NOTABLE_RATIO && slowest - median >= Math.max(NOTABLE_LAG, NOTABLE_PART * whole);
  const title = `The slowest task took ${span(slowest)}, and the median ${span(median)}`;
  const text = `${ratio < 10 ? ratio.toFixed(1) : count(Math.round(ratio))}×`;
  return { ratio, view: h(isNotable ? "span.caution" : "span", { title }, text) };
}

/** Its axis is logarithmic, so that one straggler does not squeeze all the others into one column. */
export function histogram(/** @type {Task[]} */ tasks, /** @type {string} */ hue) {
  const logs = sorted(tasks, runTime).map((time) => Math.log(Math.max(time, 1)));
  const [least, width] = [quantile(logs, 0), quantile(logs, 1) - quantile(logs, 0) || 1];
  const bins = Array.from({ length: BINS }, () => 0);
  for (const log of logs) bins[Math.min(Math.floor((BINS * (log - least)) / width), BINS - 1)]++;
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

export function spread(/** @type {Task[]} */ tasks) {
  const rows = Object.entries({ Duration: runTime, ...SIZES }).map(([name, measure]) => {
    const [values, format] = [sorted(tasks, measure), measure === runTime ? span : bytes];
    const cells = Object.values(QUANTILES).map((part) => h("td.number", {}, format(quantile(values, part))));
    return quantile(values, 1) > 0 && h("tr", {}, h("th", { scope: "row" }, name), cells);
  });
  const titles = Object.keys(QUANTILES).map((title) => h("th.number", { scope: "col" }, title));
  const head = h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Per task"), titles));
  return h("div.scroll.inset", {}, h("table", {}, head, h("tbody", {}, rows)));
}
