// One resource's use over time. Each column is the peak of its part of the period.

import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";

const COLUMNS = 120;

/**
 * @param {string} title
 * @param {Second[]} seconds Those in which something changed.
 * @param {number} now
 * @param {number} period
 * @param {(amount: Resources) => number} measure
 * @param {(amount: number) => string} format
 */
export function usageChart(title, seconds, now, period, measure, format) {
  const step = Math.max(period / COLUMNS, 1000);
  const start = Math.ceil(now / step) * step - period;
  let [next, used, total] = [0, 0, 0];
  const columns = Array.from({ length: period / step }, (_, index) => {
    const from = start + index * step;
    let peak = used;
    for (; next < seconds.length && seconds[next].at < from + step; next++) {
      const second = seconds[next];
      [used, total] = [measure(second.used), measure(second.total)];
      peak = second.at < from ? used : Math.max(peak, measure(second.peak));
    }
    return { peak, total };
  });
  const top = Math.max(1, ...columns.map(({ peak, total }) => Math.max(peak, total)));
  const steps = (/** @type {"peak" | "total"} */ part) =>
    columns
      .map((column, index) => `${index ? "V" : "M0,"}${(100 - (100 * column[part]) / top).toFixed(2)}h1`)
      .join("");
  const peak = format(Math.max(...columns.map((column) => column.peak)));
  const box = { viewBox: `0 0 ${columns.length} 100`, preserveAspectRatio: "none" };
  return h(
    `figure.chart.${title.toLowerCase()}`,
    {},
    h("figcaption", {}, h("strong", {}, title), h("span.muted", {}, `peak ${peak}`)),
    h("div.scale", {}, h("span", {}, format(top)), h("span", {}, "0")),
    h(
      "svg.plot",
      { ...box, role: "img", "aria-label": `${title} in use, with a peak of ${peak}` },
      h("path.area", { d: `${steps("peak")}V100H0Z` }),
      h("path.ceiling", { d: steps("total") }),
      h("path.line", { d: steps("peak") }),
    ),
    h(
      "div.axis",
      {},
      [moment(start), moment(start + period / 2), "now"].map((text) => h("span", {}, text)),
    ),
  );
}
