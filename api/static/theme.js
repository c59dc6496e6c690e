// Light and dark. The stylesheet owns the colours; the canvases read them from here.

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
  "running",
  "gil",
  "runnable",
  "blocked",
];
// No reds: those mean an error.
const HUES = [212, 168, 42, 96, 192, 140, 230, 62];
// These kinds have a hue each, which no name gets.
const KIND_HUES = new Map([
  ["backward", 272],
  ["compile", 26],
  ["kernel", 308],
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
  const [spanTone, lineTone] = [read("span-tone"), read("line-tone")];
  return {
    ...Object.fromEntries(NAMES.map((name) => [name, read(name)])),
    font: style.fontFamily,
    of: (label) => `hsl(${hueOf(label)} ${label.kind === "line" ? lineTone : spanTone})`,
  };
}

function hueOf(label) {
  label.hue ??=
    KIND_HUES.get(label.kind) ??
    HUES[[...label.name].reduce((h, c) => (h * 31 + c.codePointAt(0)) % 65521, 7) % HUES.length];
  return label.hue;
}
