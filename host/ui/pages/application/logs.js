import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { card, choice, empty, link, search } from "../../lib/widgets.js";

/** A page that follows a long log lets go of its start. */
const [KEPT_CHARACTERS, KEPT_CHUNKS] = [1 << 20, 2000];

/** @returns {Tab} */
export function logs(/** @type {string} */ container) {
  /** @type {Chunk[]} */
  let chunks = [];
  let [next, isCut, stream, sought] = [0, false, "Both", ""];

  const take = (/** @type {Chunk} */ chunk) => {
    const last = chunks.at(-1);
    if (last?.container === chunk.container && last.stream === chunk.stream) last.text += chunk.text;
    else chunks.push(chunk);
  };
  const trim = () => {
    let room = KEPT_CHARACTERS;
    const kept = chunks
      .slice(-KEPT_CHUNKS)
      .reverse()
      .map((chunk) => {
        const text = room > 0 ? chunk.text.slice(-room) : "";
        room -= chunk.text.length;
        return { ...chunk, text };
      });
    isCut ||= room < 0 || chunks.length > KEPT_CHUNKS;
    chunks = kept.filter((chunk) => chunk.text).reverse();
  };
  const block = (/** @type {Chunk} */ chunk) => {
    const lines = chunk.text
      .replace(/\n$/, "")
      .split("\n")
      .filter((line) => line.toLowerCase().includes(sought));
    const source = h("div.source", {}, `${chunk.container} · ${chunk.stream}`);
    return lines.length > 0 && h(`div.chunk.${chunk.stream}`, {}, source, h("pre", {}, lines.join("\n")));
  };

  return {
    async load({ report }) {
      /** @type {{next: number, is_cut: boolean, chunks: Chunk[]}} */
      const news = await get(`applications/${report.id}/log?from=${next}&container=${container}`);
      if (news.is_cut) [chunks, isCut] = [[], true];
      next = news.next;
      news.chunks.forEach(take);
      trim();
    },
    view({ report, submitted }) {
      const blocks = chunks.filter((chunk) => stream === "Both" || chunk.stream === stream).map(block);
      const controls = [
        container && link(`/app/${report.id}/logs`, "All containers"),
        search("Only lines with", (typed) => {
          sought = typed;
        }),
        choice("Stream", ["Both", "stdout", "stderr"], stream, (chosen) => {
          stream = chosen;
        }),
      ];
      const inClient = report.kind === "SPARK" && submitted.settings["spark.submit.deployMode"] === "client";
      const none = empty(
        "No output",
        inClient ? "In client mode, the driver writes to the terminal that submitted it." : "",
      );
      const cut =
        isCut && h("p.muted", {}, "This is the end. All of it: ", h("code", {}, `nmhost logs ${report.id}`));
      const log = h("div.log", { tabindex: 0, role: "region", "aria-label": "Output" }, h("div", {}, blocks));
      return card(container || "Output", controls, cut, blocks.some(Boolean) ? log : none);
    },
  };
}
