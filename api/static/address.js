// The view as the fragment of the URL, so that a reload or a colleague gets the same picture.

import { getSpan } from "./client.js";
import { NO_FILTERS, keysOf } from "./state.js";
import { spellWhose } from "./steps.js";

const SETTLE_MS = 250; // browsers limit how often the address may change
const WORDS = { query: "", tab: "details", tableBy: "op", basis: null }; // and their defaults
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
 * Returns the recordings that the address names. The rest applies once they are loaded.
 * @param {State} state
 * @param {FindStep} findStep
 */
export function connectAddress(state, findStep) {
  /** @type {URLSearchParams | null} */
  let waiting = null;
  /** @type {number | null} */
  let timer = null;
  state.on(["view"], () => {
    if (!waiting) return;
    const fields = waiting;
    waiting = null;
    queueMicrotask(() => restore(state, fields, findStep)); // after the first view has been chosen
  });
  state.on([...keysOf(WORDS), ...KEPT, "folded", "place", "step"], () => {
    timer ??= setTimeout(() => {
      timer = null;
      if (state.overview && !waiting) history.replaceState(null, "", `#${describe(state)}`);
    }, SETTLE_MS);
  });
  return function read() {
    waiting = new URLSearchParams(location.hash.slice(1));
    return numbers(waiting.get("recordings"));
  };
}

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
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
}

/**
 * @param {State} state
 * @param {URLSearchParams} fields
 * @param {FindStep} findStep
 */
async function restore(state, fields, findStep) {
  const view = rangeIn(fields.get("view"));
  if (view) state.show(view.start, view.end);
  /** @param {"onlyMatches" | "arrows" | "idle"} name */
  const flag = (name) => (fields.has(name) ? fields.get(name) === "true" : NO_FILTERS[name]);
  const [file, line] = [fields.get("file"), numbers(fields.get("line"))[0] ?? null];
  state.set({
    ...Object.fromEntries(Object.entries(WORDS).map(([k, usual]) => [k, fields.get(k) ?? usual])),
    range: rangeIn(fields.get("range")),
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
  await restoreStep(state, fields, findStep);
  const [recording, id] = numbers(fields.get("span"));
  const { shown } = state;
  if (!id || !shown || !(recording in shown)) return;
  const span = await getSpan(shown[recording], id).catch(() => null);
  if (!span || shown !== state.shown) return;
  /** @type {SpanRef} */
  const selected = { ...state.located(span), recording, type: "span", count: 1 };
  state.set({ selected, revealed: selected });
}

/**
 * Without a view, as when `#step=12` is typed, the step is fitted and its tab opened.
 * @param {State} state
 * @param {URLSearchParams} fields
 * @param {FindStep} findStep
 */
async function restoreStep(state, fields, findStep) {
  const [index] = numbers(fields.get("step"));
  if (index === undefined) return;
  const [recording, pid = null] = numbers(fields.get("of"));
  const step = await findStep(index, recording === undefined ? null : { recording, pid }).catch(
    () => null,
  );
  if (!step) return;
  if (fields.has("view")) state.markStep(step);
  else state.showStep(step);
}
