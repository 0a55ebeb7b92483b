// What all of an application's pages have: its heading, the kill button, and the tabs.

import { get, kill } from "../../lib/api.js";
import { h, redraw, refresh } from "../../lib/dom.js";
import { moment, resources, span } from "../../lib/format.js";
import { lastMoment } from "../../lib/tasks.js";
import { badge, card, facts } from "../../lib/widgets.js";
import { applicationStatus } from "../applications.js";
import { containers } from "./containers.js";
import { logs } from "./logs.js";
import { overview } from "./overview.js";
import { profile } from "./profile.js";
import { queries } from "./queries.js";
import { query } from "./query.js";
import { settings } from "./settings.js";
import { stage } from "./stage.js";

/** @type {Map<string, {title: string, make: (detail: string) => Tab}>} */
const TABS = new Map([
  ["", { title: "Overview", make: overview }],
  ["queries", { title: "Queries", make: queries }],
  ["containers", { title: "Containers", make: containers }],
  ["logs", { title: "Logs", make: logs }],
  ["profile", { title: "Profile", make: profile }],
  ["settings", { title: "Settings", make: settings }],
]);

/** The pages of one numbered item, which have a tab only while they are shown. */
const ITEMS = new Map([
  ["stage", { title: "Stage", make: stage }],
  ["query", { title: "Query", make: query }],
]);

/** @returns {Page | undefined} */
export function application(
  /** @type {string} */ id,
  /** @type {string} */ name,
  /** @type {string} */ detail,
) {
  const item = ITEMS.get(name);
  const make = (item ?? TABS.get(name))?.make;
  if (!make) return undefined;
  let tab = make(detail);
  /** @type {Application | Outline} */
  let data;
  let killRefusal = "";

  const confirmKill = () => {
    const dialog = /** @type {HTMLDialogElement} */ (h("dialog.card", { "aria-labelledby": "question" }));
    const proceed = () => {
      dialog.close();
      killRefusal = "";
      redraw();
      kill(id).then(refresh, (/** @type {Error} */ error) => {
        killRefusal = `It could not be killed: ${error.message}`;
        redraw();
      });
    };
    dialog.append(
      h("h2", { id: "question" }, `Kill ${data.report.name}?`),
      h("p.muted", {}, "Its containers stop at once, and output that is not yet published is dropped."),
      h(
        "div.buttons",
        {},
        h("button", { type: "button", onclick: () => dialog.close() }, "Keep it running"),
        h("button.danger", { type: "button", onclick: proceed }, "Kill it"),
      ),
    );
    dialog.onclose = () => dialog.remove();
    document.body.append(dialog);
    dialog.showModal();
  };

  const tabs = (/** @type {Work} */ work) =>
    [...TABS].map(([path, { title }]) => {
      if (path === "queries" && path !== name && work.queries.count === 0) return null;
      const href = `/cluster/app/${id}${path && `/${path}`}`;
      return h("a", { href, "aria-current": path === name && "page" }, title);
    });

  return {
    title: () => data.report.name,
    async load() {
      /** @type {Application | Outline} */
      const fresh = await get(`applications/${id}`);
      // Another term may have laid the logs out differently, so what was read of them is of no use.
      const next = data && data.term !== fresh.term ? make(detail) : tab;
      if ("work" in fresh) await next.load?.(fresh);
      [data, tab] = [fresh, next];
      return data.report.finished_at === null;
    },
    view() {
      const { report } = data;
      const about = [
        report.id,
        `${report.user} in ${report.queue}`,
        `submitted ${moment(report.submitted_at)}`,
        span(lastMoment(data) - 1000 * report.submitted_at),
      ];
      const title = h("div.title", {}, h("h1", {}, report.name), badge(applicationStatus(report)));
      const killable = data.may_kill && report.final_status === "UNDEFINED";
      return [
        h(
          "div.heading",
          {},
          h("div", {}, title, h("p.muted", {}, about.join("  ·  "))),
          killable && h("button.danger", { type: "button", onclick: confirmKill }, "Kill"),
        ),
        "work" in data &&
          h(
            "nav.tabs",
            { "aria-label": "Application" },
            tabs(data.work),
            item && h("span", { "aria-current": "page" }, `${item.title} ${detail}`),
          ),
        killable && killRefusal && h("div.notice.bad", { role: "alert", "data-key": "refusal" }, killRefusal),
        "work" in data ? tab.view(data) : outline(report),
      ];
    },
  };
}

/** What any user may know. */
function outline(/** @type {ApplicationReport} */ report) {
  const why = `It belongs to ${report.user}. Its stages, logs and settings are for those on its spark.ui.view.acls.`;
  const holding =
    report.finished_at === null && report.allocated.memory > 0 ? resources(report.allocated) : "nothing";
  /** @type {[string, Child][]} */
  const waiting = report.waiting ? [["Waiting", report.waiting]] : [];
  return card(
    "Summary",
    null,
    h("p.muted", {}, why),
    facts([["Type", report.kind], ["Holds", holding], ...waiting]),
  );
}
