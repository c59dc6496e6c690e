// The flame graph: where the time goes, by path of lines and modules. Widest first.

import { get } from "./client.js";
import { sourceLink } from "./details.js";
import { button, choices, element, fill } from "./dom.js";
import { STATE_NAMES, baseName, duration, percent } from "./format.js";
import { placeOf, readLabel } from "./model.js";
import { scopeWords, selectionOf, without } from "./selection.js";
import { cssColour } from "./theme.js";
import { describeLabel, hideTooltip, showTooltip } from "./tooltip.js";

/** @typedef {{ label: Label, time: number, parent?: FlameNode, children: FlameNode[] }} Branch */
/** @typedef {Branch & { selection?: Picked | null }} FlameNode */

const ROW = 19;
const NARROWEST = 0.001; // of the width
/** @type {[Api["Flame"]["basis"], string][]} */
const BASES = [
  ["spans", "Traced spans"],
  ["running", "On a CPU, sampled"],
  ["wall", "Wall clock, sampled"],
];

/**
 * A box picks its path, and some boxes a kind or a name with it.
 * @param {State} state
 * @returns {import("./selection.js").Group[]}
 */
const ownGroups = ({ picked }) => (picked.box && picked.kind ? ["path", "name"] : ["path"]);

/** @type {Tab} */
export const flame = {
  name: "flame",
  title: "Flame graph",
  routes: ["flame"],
  fields: ["basis"],
  selection: (state) => selectionOf(state, ownGroups(state)),
  async render(state) {
    const { mostlyGaps, summary } = state.loaded;
    const selection = selectionOf(state, ownGroups(state));
    // A sample has no name.
    const isByName = selection.match || "name" in selection || "kind" in selection;
    const usual = (mostlyGaps && !isByName) || !summary.spans ? "running" : "spans";
    const basis = BASES.find(([name]) => name === state.basis)?.[0] ?? usual;
    const { frames } = state.filters;
    const answer = await get("flame", { ...selection, basis, frames });
    const [graph, about] = [element("div.graph"), element("span.faint")];
    /** @param {FlameNode} node */
    const focus = (node) => {
      hideTooltip();
      draw(graph, node, answer, focus);
      fill(about, describeFocus(node, answer, state));
    };
    focus(treeOf(answer));
    return [
      element(
        "div.tools",
        choices(BASES, basis, (chosen) => state.set({ basis: chosen })),
        about,
      ),
      element("div.scrolls", answer.total_ns ? graph : element("p", "There is nothing here.")),
    ];
  },
};

/** @param {Api["Flame"]} answer */
function treeOf({ nodes, labels, selections = [], total_ns: time }) {
  /** @type {FlameNode} */
  const root = { label: readLabel({ kind: "doubt", name: "all" }), time, children: [] };
  const read = labels.map((label) =>
    readLabel(
      label.kind === "state" ? { ...label, name: STATE_NAMES.get(label.name) ?? "?" } : label,
    ),
  );
  /** @type {FlameNode[]} */
  const made = [];
  for (const [above, label, ns] of nodes) {
    const parent = made[above] ?? root;
    const node = {
      label: read[label],
      time: ns,
      parent,
      children: [],
      selection: selections[made.length],
    };
    made.push(node);
    parent.children.push(node);
  }
  return root;
}

/**
 * @param {FlameNode} node
 * @param {Api["Flame"]} answer
 * @param {State} state
 */
function describeFocus({ label, time, parent, selection }, { basis, complete }, state) {
  if (!parent) {
    const scope = scopeWords(state, ownGroups(state));
    const cut = complete ? "" : " The narrowest boxes are left out.";
    const { coverage } = state.loaded.summary;
    const part = coverage !== null && coverage < 0.98 ? ` Spans cover ${percent(coverage)}.` : "";
    const leaves =
      basis === "spans"
        ? `${part} A span's box is its self time, and a line's includes its callees.`
        : "";
    return `${duration(time)} ${scope}, summed over threads.${leaves}${cut} Click to zoom.`;
  }
  const isLeaf = selection?.name !== undefined && parent.parent;
  const box = (isLeaf ? parent : { label }).label.texts[0];
  const pick = () => state.pick({ ...without(state.picked, ownGroups(state)), ...selection, box });
  const place = label.kind === "line" && placeOf(label);
  return [
    place ? sourceLink(place, baseName(place.file), state) : element("code", label.name),
    ` ${duration(time)} `,
    selection && button(".link", "Show its spans", pick),
  ];
}

/**
 * @param {HTMLElement} graph
 * @param {FlameNode} focused
 * @param {Api["Flame"]} answer
 * @param {(node: FlameNode) => void} focus
 */
function draw(graph, focused, { total_ns: total, basis }, focus) {
  /** @type {HTMLElement[]} */
  const boxes = [];
  let rows = 0;
  /**
   * @param {FlameNode} node
   * @param {number} row
   * @param {number} left
   * @param {number} width
   */
  function add(node, row, left, width) {
    const box = element(basis === "spans" ? "div" : "div.sampled");
    if (width > 0.012) fill(box, node.label.texts.at(width > 0.15 ? 0 : -1));
    Object.assign(box.style, {
      top: `${row * ROW}px`,
      left: `${100 * left}%`,
      width: `${100 * width}%`,
      background: cssColour(node.label),
    });
    const time = `${basis === "spans" ? "" : "about "}${duration(node.time)}`;
    const share = `${time} · ${percent(node.time / total)}`;
    box.onpointermove = (event) => showTooltip([...describeLabel(node.label), share], event);
    box.onpointerleave = hideTooltip;
    box.onclick = () => focus(node);
    boxes.push(box);
    rows = Math.max(rows, row + 1);
  }
  /**
   * @param {FlameNode} node
   * @param {number} row
   * @param {number} left
   */
  function addWithChildren(node, row, left) {
    if (node.time < NARROWEST * focused.time) return;
    add(node, row, left, node.time / focused.time);
    for (const child of node.children) {
      addWithChildren(child, row + 1, left);
      left += child.time / focused.time;
    }
  }
  const above = [];
  for (let node = focused.parent; node; node = node.parent) above.unshift(node);
  above.forEach((node, row) => add(node, row, 0, 1));
  for (const box of boxes) box.classList.add("above");
  addWithChildren(focused, above.length, 0);
  fill(graph, boxes);
  graph.style.height = `${rows * ROW}px`;
}
