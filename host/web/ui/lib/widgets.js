// The parts that pages are made of.

import { h, parameter, redraw, setParameter } from "./dom.js";
import { bytes, count, percent } from "./format.js";
import { ROWS, SIZES } from "./tasks.js";

const PAGE_ROWS = 25;
/** @type {Record<string, string>} */
const TONES = {
  RUNNING: "busy",
  SUCCEEDED: "good",
  HEALTHY: "good",
  ACCEPTED: "warn",
  DECOMMISSIONING: "warn",
  STOPPED: "warn",
  PREEMPTED: "warn",
  FAILED: "bad",
  LOST: "bad",
  UNHEALTHY: "bad",
};

export function badge(/** @type {string} */ status) {
  return h(`span.badge.${TONES[status] ?? "idle"}`, {}, status[0] + status.slice(1).toLowerCase());
}

export function link(/** @type {string} */ path, /** @type {Child[]} */ ...text) {
  return h("a", { href: `/cluster${path}` }, text);
}

export function heading(
  /** @type {string} */ title,
  /** @type {Child} */ note,
  /** @type {Child} */ aside = null,
) {
  return h("div.heading", {}, h("div", {}, h("h1", {}, title), h("p.muted", {}, note)), aside);
}

export function card(
  /** @type {string} */ title,
  /** @type {Child} */ aside,
  /** @type {Child[]} */ ...content
) {
  const top = h("div.top", {}, h("h2", {}, title), h("div.aside", {}, aside));
  return h("section.card", { "data-key": title, "aria-label": title }, top, content);
}

export function tile(/** @type {string} */ label, /** @type {Child} */ value, /** @type {Child} */ note) {
  return h("div.tile", {}, h("div.muted", {}, label), h("div.value", {}, value), h("div.note", {}, note));
}

export function meter(/** @type {number} */ part, /** @type {number} */ whole, tone = "") {
  return h(`div.meter.${tone}`, {}, h("div.fill", { style: `width:${percent(part, whole)}` }));
}

/** A meter, with its numbers beside it. */
export function gauge(/** @type {Child} */ bar, /** @type {string} */ text) {
  return h("div.gauge", {}, bar, h("span", {}, text));
}

/** Two lines in one cell. */
export function stacked(/** @type {Child} */ main, /** @type {Child} */ note) {
  return [h("div.main", {}, main), h("div.note", {}, note)];
}

export function empty(/** @type {string} */ title, /** @type {string} */ text, command = "") {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, text), command && h("code", {}, command));
}

export function facts(/** @type {[string, Child][]} */ pairs) {
  return h(
    "dl.facts",
    {},
    pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** Buttons of which one is pressed. */
export function choice(
  /** @type {string} */ label,
  /** @type {string[]} */ options,
  /** @type {string} */ chosen,
  /** @type {(option: string) => void} */ choose,
) {
  const button = (/** @type {string} */ option) => {
    const onclick = () => {
      choose(option);
      redraw();
    };
    return h("button", { type: "button", "aria-pressed": String(option === chosen), onclick }, option);
  };
  return h("div.choice", { role: "group", "aria-label": label }, options.map(button));
}

/** A box for the address's parameter `name`. */
export function search(/** @type {string} */ label, /** @type {string} */ name, changed = redraw) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    setParameter(name, target.value);
    changed();
  };
  return h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: parameter(name),
    oninput,
  });
}

/** A list from which the address's parameter `name` is chosen. */
export function select(
  /** @type {string} */ label,
  /** @type {string} */ name,
  /** @type {string[]} */ values,
) {
  const chosen = parameter(name);
  const oninput = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    setParameter(name, target.value);
    redraw();
  };
  const option = (/** @type {string} */ value) =>
    h(
      "option",
      { value, selected: value === chosen, "data-key": value },
      value || `Any ${label.toLowerCase()}`,
    );
  return h(
    "select",
    { "aria-label": label, "data-key": name, oninput },
    [...new Set(["", chosen, ...values])].sort().map(option),
  );
}

/** A failure's text. In a backtrace, the standard library's and the SDK's frames are dimmed. */
export function failure(/** @type {string} */ text) {
  const [message, ...traces] = text.split("\nbacktrace:\n");
  const frames = traces.join("\n").split(/^(?= *(?:\d+: |\(\d+ frames ))/m);
  const library =
    /^ *\(|^ *\d+: (<?(core|std|alloc|nmhost_\w+)::|__|_start)|\/rustc\/|guest-sdk\/|nmhost\/sdk\//;
  const frame = (/** @type {string} */ lines) => h(library.test(lines) ? "span.muted" : "b", {}, lines);
  return [
    h("pre.message", {}, message),
    traces.length > 0 && h("pre.trace", { tabindex: 0, "aria-label": "Backtrace" }, frames.map(frame)),
  ];
}

/**
 * One for each of the sizes that some item has, with its rows where they were counted.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => Metrics} metricsOf
 * @returns {Column<T>[]}
 */
export function sizeColumns(items, metricsOf) {
  return Object.entries(SIZES).flatMap(([name, size]) => {
    const value = (/** @type {T} */ item) => size(metricsOf(item));
    const rows = (/** @type {T} */ item) => ROWS[name]?.(metricsOf(item)) ?? 0;
    const cell = (/** @type {T} */ item) => {
      if (rows(item) > 0) return h("span", {}, `${bytes(value(item))} / ${count(rows(item))}`);
      return value(item) ? h(name === "Spill" ? "span.caution" : "span", {}, bytes(value(item))) : dash();
    };
    if (items.some((item) => rows(item) > 0)) return [{ title: `${name} / rows`, value, cell }];
    return items.some((item) => value(item) > 0) ? [{ title: name, value, cell }] : [];
  });
}

export function dash() {
  return h("span.muted", {}, "–");
}

/** A table that remembers how it is sorted, and how much of it is shown. */
export class Table {
  #shown = PAGE_ROWS;
  #sign = -1;

  constructor(sortedBy = "") {
    this.sortedBy = sortedBy;
  }

  /**
   * @template T
   * @param {T[]} items
   * @param {(item: T) => string | number} keyOf
   * @param {Column<T>[]} columns
   */
  view(items, keyOf, columns) {
    const value = columns.find((column) => column.title === this.sortedBy)?.value;
    const ordered = value ? items.toSorted((a, b) => this.#sign * (value(a) - value(b))) : items;
    const classOf = (/** @type {Column<T>} */ column) => column.class ?? (column.value && "number");
    const titles = columns.map((column) => this.#title(column.title, Boolean(column.value), classOf(column)));
    const rows = ordered.slice(0, this.#shown).map((item) => {
      const cells = columns.map((column) => h("td", { class: classOf(column) }, column.cell(item)));
      return h("tr", { "data-key": keyOf(item) }, cells);
    });
    const onclick = () => {
      this.#shown *= 4;
      redraw();
    };
    const more = h("button", { type: "button", onclick }, "Show more");
    return [
      h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows))),
      items.length > rows.length &&
        h("div.more", {}, `${count(rows.length)} of ${count(items.length)}`, more),
    ];
  }

  #title(/** @type {string} */ title, /** @type {boolean} */ sorts, /** @type {string=} */ kind) {
    const onclick = () => {
      [this.#sign, this.sortedBy] = [this.sortedBy === title ? -this.#sign : -1, title];
      redraw();
    };
    const order = this.sortedBy === title && (this.#sign < 0 ? "descending" : "ascending");
    const text = sorts ? h("button", { type: "button", onclick }, title) : title;
    return h("th", { scope: "col", class: kind, "aria-sort": order }, text);
  }
}
