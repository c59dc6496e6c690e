// Light and dark. The stylesheet owns the colours; the canvases read them from here.

import { SPAN_KINDS } from "./kinds.js";

const NAMES = [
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
  "running",
  "gil",
  "runnable",
  "blocked",
];
// Operators vary by name, from green to blue. No reds: those mean an error.
const HUES = [164, 190, 150, 202, 136, 177];
// The other kinds have a hue each, and a tone from the stylesheet.
export const KINDS = new Map([
  ["line", [218, "line", "Python line"]],
  ["module", [240, "module", "module"]],
  ...[...SPAN_KINDS.values()]
    .filter(({ name, hue }) => hue !== null || name === "op")
    .map(({ name, hue, tone, title }) => [name, [hue, tone, title]]),
]);

const system = matchMedia("(prefers-color-scheme: dark)");
let palette = null;

export const colours = () => palette;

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
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const tones = Object.fromEntries(
    ["span", "vivid", "quiet", "line", "module", "library"].map((tone) => [
      tone,
      read(`${tone}-tone`),
    ]),
  );
  const known = new WeakMap();
  return {
    ...Object.fromEntries(NAMES.map((name) => [name, read(name)])),
    font: style.fontFamily,
    of(label) {
      if (!known.has(label)) {
        const [hue, tone] = shadeOf(label);
        known.set(label, `hsl(${hue} ${tones[tone]})`);
      }
      return known.get(label);
    },
  };
}

// For elements, which then follow the theme by themselves.
export function cssColour(label) {
  const [hue, tone] = shadeOf(label);
  return `hsl(${hue} var(--${tone}-tone))`;
}

function shadeOf({ kind, name, user }) {
  if (kind === "doubt" || kind === "state" || (kind === "line" && !user)) return [218, "library"];
  const [hue, tone = "span"] = KINDS.get(kind) ?? [];
  const hash = () => [...name].reduce((sum, c) => (sum * 31 + c.codePointAt(0)) % 65521, 7);
  return [hue ?? HUES[hash() % HUES.length], tone];
}
