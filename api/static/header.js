// The bar above the timeline: what this is, how far to trust it, and the buttons.

import { byId, element, fill } from "./dom.js";
import { count, duration, percent, plural, printable } from "./format.js";

export function connectHeader(state, toggleTheme) {
  const whenLoaded = (action) => () => state.overview && action();
  byId("previous").onclick = whenLoaded(() => state.stepWindow(-1));
  byId("next").onclick = whenLoaded(() => state.stepWindow(1));
  byId("follow").onclick = whenLoaded(() => state.toggleFollowing());
  byId("fit").onclick = whenLoaded(() => state.showAll());
  byId("theme").onclick = toggleTheme;
  byId("recordings").onchange = ({ target }) => {
    state.choose(target.value.split(",").map(Number));
    target.blur();
  };
  state.on(["recordings", "shown"], () => state.shown && showRecordings(state));
  state.on(["shown", "loggedIn", "hasTargets"], () => {
    const isEmpty = state.shown?.length === 0;
    byId("login").hidden = state.loggedIn;
    byId("empty").hidden = !state.loggedIn || !isEmpty;
    document.body.classList.toggle("vacant", !state.loggedIn || isEmpty);
    document.body.classList.toggle("daemon", state.loggedIn && state.hasTargets);
    if (isEmpty && state.hasTargets) state.set({ tab: "targets" });
  });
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

function showRecordings({ recordings, shown, hasTargets }) {
  const picker = byId("recordings");
  const several = recordings.length > 1;
  const entries = recordings.map(({ id, name, state }) => [
    String(id),
    state === "finished" ? name : `${name} (${state})`,
  ]);
  const readable = recordings.filter(({ state }) => state !== "unreadable").map(({ id }) => id);
  if (hasTargets) entries.reverse();
  if (readable.length > 1) entries.unshift([String(readable), "All recordings"]);
  if (!entries.some(([ids]) => ids === String(shown))) {
    entries.unshift([String(shown), plural(shown.length, "recording")]);
  }
  // Filling it anew would close it under the pointer.
  if (picker.dataset.entries !== JSON.stringify(entries)) {
    picker.dataset.entries = JSON.stringify(entries);
    fill(
      picker,
      entries.map(([value, text]) => Object.assign(element("option", text), { value })),
    );
  }
  Object.assign(picker, { value: String(shown), hidden: !several });
  const name = shown.length === 1 && recordings.find(({ id }) => id === shown[0])?.name;
  fill(byId("title"), !several && name);
  document.title = name ? `${printable(name)} · tracer` : "tracer";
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
  const { duration: whole, readShare } = state.overview;
  const index = state.windowIndex;
  const inView = `${duration(Math.min(state.length, whole))} of ${duration(whole)}`;
  fill(byId("in-view"), inView, readShare < 1 && element("div", `reading… ${percent(readShare)}`));
  // Even a single window needs a way back to it.
  byId("windows").hidden =
    readShare < 1 || !windows.length || (windows.length < 2 && !mostlyGaps && index >= 0);
  const total = count(windows.length);
  fill(
    byId("window-number"),
    index < 0 ? plural(windows.length, "traced window") : `window ${count(index + 1)} of ${total}`,
  );
  byId("follow").hidden = !summary.live;
  fill(byId("follow"), state.following ? "Pause" : "Follow");
  byId("follow").setAttribute("aria-pressed", state.following);
}
