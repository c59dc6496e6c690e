// The two popovers: the filters, and the colours in the help.

import { byId, element, fill } from "./dom.js";
import { plural } from "./format.js";
import { NO_FILTERS } from "./state.js";
import { KINDS, cssColour } from "./theme.js";

const FLAGS = ["onlyMatches", "arrows", "idle"];

function swatch(kind) {
  const mark = element(kind === "error" ? "i.error" : "i");
  if (kind !== "error") mark.style.background = cssColour({ kind, name: "", user: true });
  return mark;
}

export function connectFilters(state) {
  const form = byId("filters");
  const fields = form.elements;
  let listed = null;
  form.onchange = () =>
    state.filter({
      frames: fields.frames.value,
      shortest: Number(fields.shortest.value),
      hidden: [...form.querySelectorAll("#kinds input:not(:checked)")].map((box) => box.value),
      ...Object.fromEntries(FLAGS.map((name) => [name, fields[name].checked])),
    });
  byId("reset-filters").onclick = () => state.filter(NO_FILTERS);

  state.on(["overview", "filters"], () => {
    const { filters, overview } = state;
    const kinds = overview?.kinds ?? [];
    if (String(kinds) !== listed) fill(byId("kinds"), kinds.map(kindChoice));
    listed = String(kinds);
    for (const box of form.querySelectorAll("#kinds input")) {
      box.checked = !filters.hidden.includes(box.value);
    }
    fields.frames.value = filters.frames;
    fields.shortest.value = filters.shortest;
    for (const name of FLAGS) fields[name].checked = filters[name];
    const tracks = overview?.processes.flatMap((process) => process.tracks) ?? [];
    const idle = tracks.filter(({ isIdle }) => isIdle).length;
    fields.idle.nextSibling.textContent = ` ${plural(idle, "idle thread")}`;
    // Whoever looks at the picture must be able to tell that spans are missing from it.
    const hiding = filters.hidden.length + Boolean(filters.shortest) + filters.onlyMatches;
    fill(byId("open-filters"), hiding ? `Filters · ${hiding}` : "Filters");
    byId("open-filters").classList.toggle("active", hiding > 0);
  });
  fill(
    byId("colours"),
    [...KINDS].map(([kind, [, , words]]) => element("div", swatch(kind), words)),
  );
}

const kindChoice = (kind) =>
  element(
    "label",
    Object.assign(element("input"), { type: "checkbox", value: kind }),
    swatch(kind),
    kind,
  );
