// The bar above the timeline: what this is, how far to trust it, and the buttons.

import { byId, element, fill } from "./dom.js";
import { baseName, count, percent, plural } from "./format.js";

export function connectHeader(state, toggleTheme) {
  const whenLoaded = (action) => () => state.overview && action();
  byId("previous").onclick = whenLoaded(() => state.stepWindow(-1));
  byId("next").onclick = whenLoaded(() => state.stepWindow(1));
  byId("follow").onclick = whenLoaded(() => state.toggleFollowing());
  byId("fit").onclick = whenLoaded(() => state.showAll());
  byId("theme").onclick = toggleTheme;
  byId("recordings").onchange = ({ target }) => {
    state.choose(target.value === "" ? null : Number(target.value));
    target.blur();
  };
  state.on(["recordings"], () => showRecordings(state.recordings));
  state.on(
    ["overview"],
    whenLoaded(() => showFigures(state.overview.summary)),
  );
  state.on(
    ["overview", "picture"],
    whenLoaded(() => showNotes(state)),
  );
  state.on(
    ["overview", "view", "following"],
    whenLoaded(() => showControls(state)),
  );
  state.on(["problem"], () => {
    byId("problem").hidden = !state.problem;
    fill(byId("problem"), state.problem);
  });
}

function showRecordings(recordings) {
  const several = recordings.length > 1;
  const option = (value, text) => Object.assign(element("option", text), { value });
  fill(
    byId("recordings"),
    option("", "All recordings"),
    recordings.map((r) => option(r.id, r.name)),
  );
  byId("recordings").hidden = !several;
  fill(byId("title"), !several && baseName(recordings[0].name));
  document.title = several ? "tracer" : `${byId("title").textContent} · tracer`;
}

function showFigures(summary) {
  const lost = summary.lost_events;
  const figures = [
    ["spans", count(summary.spans), "Spans in the recording"],
    ["coverage", percent(summary.coverage), "The share of time in which every call was traced"],
    ["est. overhead", percent(summary.overhead_ratio), "Estimated slowdown of the worst process"],
    [
      "lost events",
      lost === null ? "unknown" : count(lost),
      "Events that the tracer missed",
      lost > 0,
    ],
  ];
  fill(
    byId("figures"),
    figures.map(([name, value, title, alarming]) =>
      Object.assign(
        element(alarming ? "div.alarming" : "div", element("dt", name), element("dd", value)),
        { title },
      ),
    ),
  );
  byId("live").hidden = !summary.live;
}

function showNotes({ overview: { summary }, picture }) {
  const counters = Object.entries(summary.counters).map(
    ([name, value]) => `${name} ${count(value)}`,
  );
  const notes = [
    ...summary.warnings,
    ...summary.notes,
    counters.length && `Counters: ${counters.join(", ")}`,
    picture?.complete === false && "This view holds too much to draw all of it. Zoom in.",
  ].filter(Boolean);
  fill(
    byId("notes"),
    notes.map((note) => element("li", note)),
  );
  byId("notes").hidden = !notes.length;
}

function showControls(state) {
  const { windows, summary, mostlyGaps } = state.overview;
  const index = state.windowIndex;
  // Even a single window needs a way back to it.
  byId("windows").hidden = !windows.length || (windows.length < 2 && !mostlyGaps && index >= 0);
  const total = count(windows.length);
  fill(
    byId("window-number"),
    index < 0 ? plural(windows.length, "traced window") : `window ${count(index + 1)} of ${total}`,
  );
  byId("follow").hidden = !summary.live;
  byId("follow").setAttribute("aria-pressed", state.following);
}
