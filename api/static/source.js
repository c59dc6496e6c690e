// A source file with the time of each line. A line leads back to its spans.

import { get, messageOf } from "./client.js";
import { button, element, titled } from "./dom.js";
import { baseName, fieldValue, shortPath } from "./format.js";
import { scopeWords, selectionOf, without } from "./selection.js";
import { highlighter } from "./syntax.js";

/** @typedef {Exclude<keyof Api["SourceLine"], "line" | "source">} Figure */

/** @type {[Figure, string, string][]} */
const COLUMNS = [
  ["sampled_ns", "Sampled", "Wall-clock time of samples with this line on the stack, less imports"],
  ["import_ns", "Imports", "Sampled time of the imports that it set off, directly or not"],
  ["self_ns", "Self", "Traced time of this line's own calls, as in the table by line"],
  ["span_ns", "With callees", "The same with the lines that it called, as in the flame graph"],
  ["caused_ns", "Caused", "Traced time of its backward nodes, and of its work on other threads"],
  ["calls", "Calls", "Outermost traced calls, with those of the lines that it called"],
];
const NOT_KEPT =
  "The recording has only these lines: the file was unreadable, too large, " +
  "changed after the process started, or is not the same in all recordings.";
const EXCERPT =
  "The recording has the code that was seen to run, without comments and with credentials " +
  "masked. Trace with --source-files to keep files whole.";

/** @param {string} file */
const nameOf = (file) => (shortPath(file) === file ? baseName(file) : shortPath(file));

/** @type {{ overview: Overview | null, asked: string, list: Api["SourceFile"][] } | null} */
let files = null; // with the overview and the selection that they belong to
/** @type {{ file?: string, place?: Place | null, top: number }} */
let scrolled = { top: 0 };

/** @type {Tab} */
export const source = {
  name: "source",
  title: "Source",
  routes: ["source", "sources"],
  fields: ["place"],
  selection: (state) => selectionOf(state, ["line"]),
  async render(state) {
    const { overview, place } = state;
    const selection = selectionOf(state, ["line"]);
    const asked = JSON.stringify(selection);
    if (files?.overview !== overview || files.asked !== asked)
      files = { overview, asked, list: await get("sources", selection) };
    const file = place?.file ?? files.list[0]?.file;
    if (file === undefined) return element("p", "No Python frame was recorded.");
    const answer = await get("source", { ...selection, file }).catch(
      (error) => new Error(messageOf(error)),
    );
    const text =
      answer instanceof Error ? element("p.doubt", answer.message) : listing(answer, state);
    return [element("div.files", fileList(files.list, file, state)), text];
  },
  shown(pane, { place }) {
    const listing = pane.querySelector(".listing");
    if (!(listing instanceof HTMLElement)) return;
    const target = listing.querySelector(".chosen") ?? listing.querySelector(".hottest");
    const { file } = listing.dataset;
    if (scrolled.file === file && scrolled.place === place) listing.scrollTop = scrolled.top;
    else if (target instanceof HTMLElement)
      listing.scrollTop = target.offsetTop - listing.clientHeight / 2;
    listing.onscroll = () => (scrolled = { file, place, top: listing.scrollTop });
    pane.querySelector(".files [aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
  },
};

/**
 * @param {Api["SourceFile"][]} list
 * @param {string} chosen
 * @param {State} state
 */
function fileList(list, chosen, state) {
  /** @param {Api["SourceFile"]} file */
  const entry = ({ file, sampled_ns: ns }) => {
    const name = element("span", nameOf(file));
    const open = button("", [name, element("small", ns > 0 && fieldValue("_ns", ns))], () =>
      state.showSource(file, null),
    );
    return Object.assign(titled(open, file), { ariaPressed: String(file === chosen) });
  };
  /**
   * @param {string} title
   * @param {Api["SourceFile"][]} members
   */
  const group = (title, members) =>
    members.length > 0 && [element("h3", title), members.map(entry)];
  return [
    group(
      "Your code",
      list.filter(({ user }) => user),
    ),
    group(
      "Libraries",
      list.filter(({ user }) => !user),
    ),
  ];
}

/**
 * @param {Api["SourceText"] & Partial<Api["SourceExcerpt"]>} source
 * @param {State} state
 */
function listing({ file, text, lines, left_out: leftOut }, state) {
  const timed = new Map(lines.map((line) => [line.line, line]));
  /** @type {[number, string][]} */
  const numbered =
    text === null
      ? lines.map(({ line, source: code }) => [line, code ?? ""])
      : text.split("\n").map((code, at) => [at + 1, code]);
  const highest = Object.fromEntries(
    COLUMNS.map(([name]) => [name, lines.reduce((top, line) => Math.max(top, line[name]), 0)]),
  );
  const columns = COLUMNS.filter(([name]) => highest[name]);
  const ranked = highest.span_ns ? "span_ns" : "sampled_ns";
  const highlight = highlighter();
  /** @param {[number, string]} numberedLine */
  const row = ([number, code]) => {
    const figures = timed.get(number);
    const cells = columns.map(([name]) => {
      const cell = element(
        "span.number",
        figures && figures[name] > 0 && fieldValue(name, figures[name]),
      );
      if (figures && name !== "calls")
        cell.style.setProperty("--share", String(figures[name] / highest[name]));
      return cell;
    });
    const node = element("div.line", cells, element("span.at", String(number ?? "?")));
    node.append(element("code", (text === null ? highlighter() : highlight)(code)));
    node.classList.toggle("chosen", number === state.place?.line);
    node.classList.toggle("hottest", figures?.[ranked] === highest[ranked]);
    if (number && figures) {
      node.classList.add("leads");
      node.title = "Click for its spans, and again for the next";
      node.onclick = ({ target }) => {
        if (getSelection()?.isCollapsed === false) return; // the click ended a selection of text
        node.parentNode?.querySelector(".chosen")?.classList.remove("chosen");
        node.classList.add("chosen");
        const isCaused = target === cells[columns.findIndex(([name]) => name === "caused_ns")];
        const part = isCaused && figures.caused_ns ? { part: "caused" } : {};
        state.pick({ ...without(state.picked, ["line"]), line: `${file}:${number}`, ...part });
      };
    }
    return node;
  };
  const head = element(
    "div.line.head",
    columns.map(([, title, meaning]) => titled(element("span.number", title), meaning)),
    element("span.at"),
    titled(element("code", nameOf(file), ` · ${scopeWords(state, ["line"])}`), file),
  );
  const doubt = text === null ? NOT_KEPT : leftOut && EXCERPT;
  const node = element("div.listing", head, doubt && element("p.doubt", doubt));
  const gaps = new Map(leftOut ?? []);
  let hiddenUntil = 0;
  for (const entry of numbered) {
    const [number] = entry;
    const last = gaps.get(number);
    if (last !== undefined) {
      hiddenUntil = last;
      const which = last > number ? `lines ${number}–${last}` : `line ${number}`;
      const blanks = columns.map(() => element("span.number"));
      const label = element("code", `${which} left out`);
      node.append(element("div.line.left-out", blanks, element("span.at", "⋮"), label));
    }
    // A line that ran is shown even if the recording had no room for its function.
    if (number > hiddenUntil || text === null) node.append(row(entry));
    else if (timed.has(number)) node.append(row([number, timed.get(number)?.source ?? ""]));
  }
  node.dataset.file = file;
  return node;
}
