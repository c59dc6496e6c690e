// The selection on which every tab and the search are built: the range, the text of the search box,
// and the fields that clicks have picked. These are parameters of the server's routes.

import { button, byId, element, fill, titled } from "./dom.js";
import { baseName } from "./format.js";

/** Fields that are picked and cleared together. `box` only names a `path` for people. */
const GROUPS = {
  steps: ["steps"],
  process: ["process", "rank"],
  module: ["module", "module_class", "model"],
  line: ["line", "site"],
  path: ["path", "leaf", "stack_frames", "box"],
  name: ["kind", "name", "captured", "library"],
};
const OF_STACKS = [...GROUPS.module, ...GROUPS.line, "path"];
export const PICKABLE = [...Object.values(GROUPS).flat(), "part"];

/** @typedef {keyof typeof GROUPS} Group */

/**
 * A view leaves out the groups that its own clicks pick, so that its other rows stay.
 * @param {Picked} picked
 * @param {Group[]} groups
 * @returns {Picked}
 */
export function without(picked, groups) {
  const dropped = groups.flatMap((group) => GROUPS[group]);
  const kept = Object.entries(picked).filter(([name]) => !dropped.includes(name));
  const hasStack = kept.some(([name]) => OF_STACKS.includes(name));
  return Object.fromEntries(kept.filter(([name]) => hasStack || name !== "part"));
}

/**
 * The parameters that ask the server about the selection.
 * @param {State} state
 * @param {Group[]} [leftOut]
 */
export function selectionOf(state, leftOut = []) {
  const { box: _, ...picked } = without(state.picked, leftOut);
  const { recording, start_ns: start, end_ns: end } = state.scope(state.range);
  const range = state.range && `${start}-${end}`;
  return { recording, range, match: state.query, stack_frames: state.filters.frames, ...picked };
}

/**
 * What a view is of, as the end of a sentence.
 * @param {State} state
 * @param {Group[]} [leftOut]
 */
export function scopeWords(state, leftOut = []) {
  if (state.query || Object.keys(without(state.picked, leftOut)).length) return "in the selection";
  return state.range ? "in the range" : "in the whole recording";
}

/**
 * The fields that are not null, as text.
 * @param {Record<string, unknown>} fields
 * @returns {Picked}
 */
export function fieldsOf(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== null && value !== undefined);
  return Object.fromEntries(given.map(([name, value]) => [name, String(value)]));
}

/**
 * What selects all that a label of the timeline stands for.
 * @param {RawLabel} label
 * @param {Label[]} path The lines and modules around it, and itself.
 * @returns {Picked | null}
 */
export function fieldsOfLabel(label, path) {
  const { kind, name, source } = label;
  if (kind === "doubt" || kind === "state") return null;
  if (kind === "line") return { line: name };
  if (kind !== "module") return { kind, name };
  const model = path.find((each) => each.kind === "module");
  // A module without a path is labelled with its class.
  const module = name !== source ? name : model === label ? "" : null;
  return fieldsOf({ module, module_class: source, model: model?.source });
}

/**
 * @param {Picked} picked
 * @returns {Record<Group, string | false | undefined>}
 */
function titlesOf(picked) {
  const { steps, process, rank, module, module_class: type, model, line, site, kind } = picked;
  const part = picked.part === "caused" ? "caused by " : "";
  const [place, inner] = [line ?? site, module || type];
  const ofModel = model && model !== inner ? ` in ${model}` : "";
  return {
    steps: steps && `step ${steps}`,
    process: process ? `process ${process.replace(/^.*\//, "")}` : rank && `rank ${rank}`,
    module: (module ?? type ?? model) !== undefined && `${part}${inner ?? "modules"}${ofModel}`,
    line: place && `${part}${baseName(place)}${line ? " with callees" : ""}`,
    path: picked.path && `at ${picked.box ?? "a box of the flame graph"}`,
    name: picked.name ?? kind ?? picked.library ?? (picked.captured && "launches"),
  };
}

/**
 * Shows each picked group beside the tabs, with a button that clears it.
 * @param {State} state
 */
export function connectSelection(state) {
  state.on(["picked"], () => {
    const titles = /** @type {[Group, string][]} */ (Object.entries(titlesOf(state.picked)));
    const chips = titles.map(([group, title]) => {
      const clear = button("", "×", () => {
        state.jump();
        state.set({ picked: without(state.picked, [group]) });
      });
      const text = titled(element("span", title), title);
      return title && element("span.chip", text, titled(clear, "Remove it from the selection"));
    });
    fill(byId("picked"), chips);
  });
}
