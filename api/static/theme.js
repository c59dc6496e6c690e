// Light and dark. The stylesheet owns the colours; the canvases read them from here.

import { STATE_NAMES } from "./format.js";
import { SPAN_KINDS } from "./kinds.js";

/** @typedef {[hue: number | null, tone: string, title: string]} Shade */

const NAMES = /** @type {const} */ ([
  "page",
  "panel",
  "rule",
  "text",
  "faint",
  "accent",
  "hatch",
  "danger",
  "warning",
  "ink",
  "found",
]);
// Operators vary by name, from green to blue. No reds: those mean an error.
const HUES = [164, 190, 150, 202, 136, 177];
/**
 * The other kinds have a hue each, and a tone from the stylesheet.
 * @type {Map<string, Shade>}
 */
export const KINDS = new Map([
  ["line", [218, "line", "Python line"]],
  ["module", [240, "module", "module"]],
  ...[...SPAN_KINDS.values()]
    .filter(({ name, hue }) => hue !== null || name === "op")
    .map(
      ({ name, hue, tone, title }) => /** @type {[string, Shade]} */ ([name, [hue, tone, title]]),
    ),
]);

/** What a GPU runs. Kernels that compute vary by name, as operators do. */
const DEVICE_HUES = new Map([
  ["communication", 28],
  ["copy", 58],
]);

const system = matchMedia("(prefers-color-scheme: dark)");
/** @type {ReturnType<typeof readPalette> | null} */
let palette = null;

export const colours = () => (palette ??= readPalette());

/** @param {() => void} changed */
export function startTheme(changed) {
  const apply = () => {
    const theme = localStorage.getItem("theme") ?? (system.matches ? "dark" : "light");
    document.documentElement.dataset.theme = theme;
    palette = readPalette();
    changed();
  };
  system.addEventListener("change", apply);
  apply();
  return function toggle() {
    localStorage.setItem(
      "theme",
      document.documentElement.dataset.theme === "dark" ? "light" : "dark",
    );
    apply();
  };
}

function readPalette() {
  const style = getComputedStyle(document.documentElement);
  /** @param {string} name */
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const tones = Object.fromEntries(
    ["span", "vivid", "quiet", "line", "module", "library"].map((tone) => [
      tone,
      read(`${tone}-tone`),
    ]),
  );
  /** @type {WeakMap<RawLabel, string>} */
  const known = new WeakMap();
  const named = Object.fromEntries(NAMES.map((name) => [name, read(name)]));
  const states = new Map([...STATE_NAMES.keys()].map((state) => [state, read(state)]));
  return {
    .../** @type {Record<(typeof NAMES)[number], string>} */ (named),
    font: style.fontFamily,
    /** @param {RawLabel} label */
    of(label) {
      let colour = known.get(label);
      if (!colour) {
        const [hue, tone] = shadeOf(label);
        colour = `hsl(${hue} ${tones[tone]})`;
        known.set(label, colour);
      }
      return colour;
    },
    /** @param {string} state */
    ofState(state) {
      return states.get(state) ?? named.faint;
    },
  };
}

/**
 * For elements, which then follow the theme by themselves.
 * @param {RawLabel} label
 */
export function cssColour(label) {
  const [hue, tone] = shadeOf(label);
  return `hsl(${hue} var(--${tone}-tone))`;
}

/**
 * @param {RawLabel} label
 * @returns {[number, string]}
 */
function shadeOf({ kind, name, user }) {
  if (kind === "doubt" || kind === "state" || (kind === "line" && !user)) return [218, "library"];
  const [hue, tone = "span"] = KINDS.get(kind) ?? [];
  const hash = () => [...name].reduce((sum, c) => (sum * 31 + (c.codePointAt(0) ?? 0)) % 65521, 7);
  return [hue ?? DEVICE_HUES.get(kind) ?? HUES[hash() % HUES.length], tone];
}
