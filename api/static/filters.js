// The two popovers: the filters, and the colours in the help.

import { byId, element, fill } from "./dom.js";
import { plural } from "./format.js";
import { NO_FILTERS } from "./state.js";
import { KINDS, cssColour } from "./theme.js";

const GPU_KINDS = new Map([
  ["communication", "GPU: communication"],
  ["compute", "GPU: other kernels"],
  ["copy", "GPU: copies"],
]);
const FLAGS = /** @type {const} */ (["onlyMatches", "arrows", "idle"]);

/** @param {string} kind */
function swatch(kind) {
  const mark = element(kind === "error" ? "i.error" : "i");
  if (kind !== "error") mark.style.background = cssColour({ kind, name: "", user: true });
  return mark;
}

/** @param {State} state */
export function connectFilters(state) {
  const form = byId("filters");
  /** @param {string} name */
  const field = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));
  const kindBoxes = () => [...byId("kinds").querySelectorAll("input")];
  /** @type {string | null} */
  let listed = null;
  form.onchange = () =>
    state.filter({
      frames: field("frames").value,
      shortest: Number(field("shortest").value),
      hidden: kindBoxes().flatMap((box) => (box.checked ? [] : [box.value])),
      ...Object.fromEntries(FLAGS.map((name) => [name, field(name).checked])),
    });
  byId("reset-filters").onclick = () => state.filter(NO_FILTERS);

  state.on(["overview", "filters"], () => {
    const { filters, overview } = state;
    const kinds = overview?.kinds ?? [];
    if (String(kinds) !== listed) fill(byId("kinds"), kinds.map(kindChoice));
    listed = String(kinds);
    for (const box of kindBoxes()) {
      box.checked = !filters.hidden.includes(box.value);
    }
    field("frames").value = filters.frames;
    field("shortest").value = String(filters.shortest);
    for (const name of FLAGS) field(name).checked = filters[name];
    const tracks = overview?.processes.flatMap((process) => process.tracks) ?? [];
    const idle = tracks.filter(({ isIdle }) => isIdle).length;
    field("idle").nextSibling?.replaceWith(` ${plural(idle, "idle thread")}`);
    // Whoever looks at the picture must be able to tell that spans are missing from it.
    const hiding =
      filters.hidden.length + [filters.shortest, filters.onlyMatches].filter(Boolean).length;
    fill(byId("open-filters"), hiding ? `Filters · ${hiding}` : "Filters");
    byId("open-filters").classList.toggle("active", hiding > 0);
  });
  fill(
    byId("colours"),
    [...KINDS].map(([kind, [, , words]]) => element("div", swatch(kind), words)),
  );
}

/** @param {string} kind */
const kindChoice = (kind) =>
  element(
    "label",
    Object.assign(element("input"), { type: "checkbox", value: kind }),
    swatch(kind),
    GPU_KINDS.get(kind) ?? kind,
  );
