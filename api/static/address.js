// The view as the fragment of the URL, so that a reload or a colleague gets the same picture.
// Each jump adds an entry to the history, so that Back undoes it.

import { getSpan } from "./client.js";
import { processKey, trackKey } from "./model.js";
import { PICKABLE } from "./selection.js";
import { NO_FILTERS, keysOf } from "./state.js";
import { spellWhose } from "./steps.js";

const SETTLE_MS = 250; // browsers limit how often the address may change
const WORDS = { query: "", tab: "details", tableBy: "op", basis: null }; // and their defaults
const PICKED = "select.";
const KEPT = /** @type {const} */ (["shown", "view", "following", "range", "selected", "filters"]);

/** @typedef {(index: number, whose: Whose | null) => Promise<Api["StepPlace"] | null>} FindStep */

/** @param {string | null} text */
const numbers = (text) => (text ? text.split("_").map(Number).filter(Number.isSafeInteger) : []);
/** @param {Interval} range */
const spellRange = ({ start, end }) => `${Math.round(start)}_${Math.round(end)}`;

/** @param {string | null} text */
function rangeIn(text) {
  const [start, end] = numbers(text);
  return start < end ? { start, end } : null;
}

/**
 * Returns a function that applies the address. If that needs the recordings to be loaded first, it
 * returns those that the address names, and applies the rest once they are.
 * @param {State} state
 * @param {FindStep} findStep
 */
export function connectAddress(state, findStep) {
  /** @type {URLSearchParams | null} */
  let waiting = null;
  /** @type {URLSearchParams | null} */
  let restoring = null;
  /** @type {number | null} */
  let timer = null;
  /** @type {string | null} */
  let previous = null; // the address that Back leads to, where we know it
  let known = ""; // the address as we last read or wrote it
  let isJumping = false; // the parts of one action make one entry

  function write() {
    // The browser tells of a new address a little after it has it.
    if (!state.overview || waiting || restoring || location.hash !== known) return;
    history.replaceState(null, "", `#${describe(state)}`);
    known = location.hash;
  }
  /** @param {URLSearchParams} fields */
  async function apply(fields) {
    restoring = fields;
    await restore(state, fields, findStep, () => restoring === fields);
    if (restoring !== fields) return;
    restoring = null;
    write();
  }

  state.on(["tab"], () => waiting?.set("tab", state.tab)); // chosen while the page was loading
  state.on(["view"], () => {
    if (!waiting) return;
    const fields = (restoring = waiting);
    waiting = null;
    queueMicrotask(() => apply(fields)); // after the first view has been chosen
  });
  state.on([...keysOf(WORDS), ...KEPT, "picked", "folded", "place", "step", "moment"], () => {
    timer ??= setTimeout(() => {
      timer = null;
      write();
    }, SETTLE_MS);
  });
  state.on(["jump"], () => {
    if (isJumping || !state.overview || waiting) return;
    isJumping = true;
    queueMicrotask(() => {
      isJumping = false;
      write();
    });
    restoring = null;
    write();
    if (location.hash !== previous) history.pushState(null, "", location.href);
    previous = location.hash;
  });
  /** @param {boolean} mustLoad */
  return function read(mustLoad) {
    const fields = new URLSearchParams(location.hash.slice(1));
    const wanted = numbers(fields.get("recordings"));
    [previous, known] = [null, location.hash];
    const isLoaded = state.overview && (!wanted.length || String(wanted) === String(state.shown));
    if (isLoaded && !mustLoad) return void apply(fields);
    waiting = fields;
    return wanted;
  };
}

/**
 * Tells a box of the picture from the others at its time.
 * @param {Selected} item
 */
const laneOf = (item) =>
  `${item.type}/${item.type === "gap" ? processKey(item) : trackKey(item)}/${item.row ?? 0}`;

/** @param {State} state */
function describe(state) {
  const { selected, range, place, filters, step } = state;
  const isSpan = selected?.type === "span";
  /** @type {Record<string, unknown>} */
  const fields = {
    recordings: state.shown?.join("_"),
    view: !state.following && spellRange(state.view),
    step: !state.following && step && String(step.index),
    of: !state.following && step && spellWhose(step),
    range: range && spellRange(range),
    span: isSpan && `${selected.recording}_${selected.id}`,
    item: selected && !isSpan && `${laneOf(selected)}_${spellRange(selected)}`,
    moment: state.moment !== null && String(Math.round(state.moment)),
    file: place?.file,
    line: place?.line,
    folded: [...state.folded].join("_"),
  };
  for (const name of keysOf(WORDS)) {
    fields[name] = state[name] !== WORDS[name] && state[name];
  }
  for (const name of keysOf(NO_FILTERS)) {
    fields[name] = String(filters[name]) !== String(NO_FILTERS[name]) && String(filters[name]);
  }
  const given = Object.entries(fields).filter(([, value]) => value);
  for (const [name, value] of Object.entries(state.picked)) given.push([PICKED + name, value]);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
}

/**
 * @param {State} state
 * @param {URLSearchParams} fields
 * @param {FindStep} findStep
 * @param {() => boolean} isCurrent Whether nothing else has been asked for since.
 */
async function restore(state, fields, findStep, isCurrent) {
  const view = rangeIn(fields.get("view"));
  if (view) state.show(view.start, view.end);
  else state.resetView();
  const picked = PICKABLE.map((name) => [name, fields.get(PICKED + name)]);
  /** @param {"onlyMatches" | "arrows" | "idle"} name */
  const flag = (name) => (fields.has(name) ? fields.get(name) === "true" : NO_FILTERS[name]);
  const [file, line] = [fields.get("file"), numbers(fields.get("line"))[0] ?? null];
  state.set({
    ...Object.fromEntries(Object.entries(WORDS).map(([k, usual]) => [k, fields.get(k) ?? usual])),
    range: rangeIn(fields.get("range")),
    picked: Object.fromEntries(picked.filter(([, value]) => value !== null)),
    selected: null,
    step: view && !fields.has("step") ? null : state.step,
    moment: numbers(fields.get("moment"))[0] ?? null,
    place: file ? { file, line } : null,
    folded: new Set(fields.get("folded")?.split("_")),
    filters: {
      frames: ["none", "all"].find((mode) => mode === fields.get("frames")) ?? NO_FILTERS.frames,
      hidden: fields.get("hidden")?.split(",") ?? [],
      shortest: Math.max(0, numbers(fields.get("shortest"))[0] ?? 0),
      onlyMatches: flag("onlyMatches"),
      arrows: flag("arrows"),
      idle: flag("idle"),
    },
  });
  await Promise.all([
    restoreStep(state, fields, findStep, isCurrent),
    restoreItem(state, fields.get("item"), isCurrent),
  ]);
  const [recording, id] = numbers(fields.get("span"));
  const { shown } = state;
  if (!id || !shown || !(recording in shown)) return;
  const span = await getSpan(shown[recording], id).catch(() => null);
  if (!span || shown !== state.shown || !isCurrent()) return;
  /** @type {SpanRef} */
  const selected = { ...state.located(span), recording, type: "span", count: 1 };
  state.set({ selected, revealed: selected });
}

/**
 * A line, a run of samples or a gap has no id, so it is looked for in the picture.
 * @param {State} state
 * @param {string | null} text
 * @param {() => boolean} isCurrent
 */
async function restoreItem(state, text, isCurrent) {
  const [lane, ...times] = text?.split("_") ?? [];
  const extent = rangeIn(times.join("_"));
  if (!extent) return;
  await new Promise((resolve) => state.addEventListener("picture", resolve, { once: true }));
  if (!state.picture || !isCurrent()) return;
  const { tracks, gaps } = state.picture;
  const items = [...tracks.values()].flatMap(({ samples, items }) => [...samples, ...items]);
  const middle = (extent.start + extent.end) / 2;
  const selected = [...items, ...[...gaps.values()].flat()].find(
    (item) => item.start <= middle && middle <= item.end && laneOf(item) === lane,
  );
  if (selected) state.set({ selected });
}

/**
 * Without a view, as when `#step=12` is typed, the step is fitted and its tab opened.
 * @param {State} state
 * @param {URLSearchParams} fields
 * @param {FindStep} findStep
 * @param {() => boolean} isCurrent
 */
async function restoreStep(state, fields, findStep, isCurrent) {
  const [index] = numbers(fields.get("step"));
  if (index === undefined) return;
  const [recording, pid = null] = numbers(fields.get("of"));
  const step = await findStep(index, recording === undefined ? null : { recording, pid }).catch(
    () => null,
  );
  if (!step || !isCurrent()) return;
  if (fields.has("view")) state.markStep(step);
  else state.withoutJumps(() => state.showStep(step));
}
