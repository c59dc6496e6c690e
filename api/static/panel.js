// The tabs below the timeline. Each is loaded when it is shown, and again when its inputs change.

import { abandon, oneAtATime } from "./client.js";
import { details, loadLinks } from "./details.js";
import { button, byId, element, fill } from "./dom.js";
import { findings } from "./findings.js";
import { flame } from "./flame.js";
import { duration } from "./format.js";
import { memory } from "./memory.js";
import { source } from "./source.js";
import { step } from "./step.js";
import { table } from "./table.js";

const MIN_HEIGHT = 34; // the tabs alone

export const TABS = [details, table, flame, source, findings, step, memory];

/**
 * @param {State} state
 * @param {(id: number) => unknown} openRecording
 */
export function connectPanel(state, openRecording) {
  /** @type {Map<string, [tab: HTMLElement, pane: HTMLElement]>} */
  const panes = new Map();
  /**
   * @param {string} name
   * @param {string} title
   */
  function add(name, title) {
    const tab = Object.assign(
      button("", title, () => state.set({ tab: name })),
      { role: "tab", id: `${name}-tab` },
    );
    const pane = Object.assign(element("div.pane"), { id: name, role: "tabpanel" });
    byId("tabs").append(tab);
    byId("panel").append(pane);
    panes.set(name, [tab, pane]);
    showTab();
    return pane;
  }
  function showTab() {
    /** @param {string} name */
    const has = (name) =>
      panes.has(name) &&
      (name !== "step" || state.overview?.summary.steps || name === state.tab) &&
      (name !== "memory" || state.hasMemory || name === state.tab);
    const chosen = has(state.tab) ? state.tab : "details";
    for (const [name, [tab, pane]] of panes) {
      tab.hidden = !has(name);
      tab.ariaSelected = String(name === chosen);
      tab.classList.toggle("news", name === state.news);
      pane.hidden = name !== chosen;
    }
    if (state.news === chosen) state.set({ news: null });
    byId("refresh").hidden = !state.overview?.isGrowing || ["details", "targets"].includes(chosen);
  }
  state.on(["tab", "news", "overview", "hasMemory"], showTab);
  for (const tab of TABS) keepLoaded(tab, add(tab.name, tab.title), state);
  state.on(["hasTargets"], async () => {
    if (panes.has("targets")) return;
    const pane = add("targets", "Targets");
    const { mountTargets } = await import("./targets.js");
    mountTargets(pane, openRecording);
  });
  state.on(["selected"], () => loadLinks(state));
  byId("refresh").onclick = () => state.dispatchEvent(new Event("refresh"));
  connectRange(state);
  connectSplitter();
}

/**
 * @param {Tab} tab
 * @param {HTMLElement} pane
 * @param {State} state
 */
function keepLoaded(tab, pane, state) {
  let isStale = true;
  let wasLive = false;
  let asked = "";
  const selection = () => JSON.stringify(tab.selection?.(state));
  const load = oneAtATime(async () => {
    if (pane.hidden || !state.overview || state.range?.isGrowing) return;
    if (!isStale) return tab.shown?.(pane, state);
    isStale = false;
    asked = selection();
    pane.ariaBusy = "true";
    const content = await tab.render(state).catch((error) => element("p.doubt", error.message));
    if (isStale || !state.overview) return;
    fill(pane, content);
    pane.ariaBusy = "false";
    tab.shown?.(pane, state);
  });
  const outdate = () => {
    isStale = true;
    load();
  };
  const replace = () => {
    if (load.busy) abandon(tab.routes ?? []);
    outdate();
  };
  state.on(tab.fields, replace);
  state.on(["shown", "refresh"], outdate);
  state.on(["range", "query", "picked", "filters"], () => {
    if (tab.selection && state.overview && asked !== selection()) replace();
    else load();
  });
  state.on(["tab", "hasMemory"], () => (wasLive ? outdate() : load()));
  state.on(["overview"], () => {
    const isLive = Boolean(state.overview?.isGrowing);
    if (isStale || !state.overview || wasLive !== isLive) outdate();
    wasLive = isLive;
  });
  state.on(["hottest"], () => tab.prefetch?.(state));
}

/** @param {State} state */
function connectRange(state) {
  state.on(["range"], () => {
    const { range } = state;
    byId("range").hidden = !range;
    fill(byId("fit-range"), range && `Range: ${duration(range.end - range.start)}`);
  });
  byId("fit-range").onclick = () => state.range && state.frame(state.range);
  byId("clear-range").onclick = () => {
    state.jump();
    state.set({ range: null });
  };
}

function connectSplitter() {
  const splitter = byId("splitter");
  /** @param {string} height */
  const resize = (height) => (byId("panel").style.height = height);
  resize(localStorage.getItem("panel") ?? "");
  splitter.onpointerdown = ({ pointerId }) => splitter.setPointerCapture(pointerId);
  splitter.onpointermove = ({ pointerId, clientY }) => {
    if (!splitter.hasPointerCapture(pointerId)) return;
    const height = Math.max(MIN_HEIGHT, innerHeight - clientY);
    localStorage.setItem("panel", resize(`${(100 * height) / innerHeight}vh`));
  };
}
