// Wires the page together: server → state → scene → canvas, and input → state.

import { connectAddress } from "./address.js";
import { byId } from "./dom.js";
import { drawTimeline } from "./draw.js";
import { watchForEnd } from "./ending.js";
import { connectFilters } from "./filters.js";
import { connectHeader } from "./header.js";
import { listenToPointer } from "./input.js";
import { listenToKeys } from "./keys.js";
import { Loader } from "./loader.js";
import { connectLogin, takeTokenFromAddress } from "./login.js";
import { connectMemory, drawMemory } from "./memory.js";
import { drawOverview, listenToOverview } from "./overview.js";
import { TABS, connectPanel } from "./panel.js";
import { AXIS, LANE, buildScene, heightOf } from "./scene.js";
import { connectSearch } from "./search.js";
import { connectSelection } from "./selection.js";
import { State } from "./state.js";
import { connectStatus } from "./status.js";
import { connectSteps, drawSteps } from "./steps.js";
import { startTheme } from "./theme.js";

const canvas = byId("timeline");
const scroller = byId("scroller");
const layOut = () =>
  buildScene(state, scroller.clientWidth, scroller.clientHeight, scroller.scrollTop);

export const state = new State();
/** @type {Scene} */
export let scene = layOut();
const loader = new Loader(state, () => scroller.clientWidth);
const readAddress = connectAddress(state, (index, whose) => loader.findStep(index, whose));
/** @type {number | null} */
let frame = null;
let hasDrawn = false;

function redraw() {
  canvas.ariaBusy = "true";
  frame ??= requestAnimationFrame(() => {
    frame = null;
    scene = layOut();
    byId("spacer").style.height = `${Math.max(0, scene.fullHeight - scene.height)}px`;
    const isSettled = state.picture && !loader.loadPicture.busy && !loader.loadStrip.busy;
    if (isSettled && state.revealed) reveal(state.revealed);
    drawTimeline(canvas, scene, state);
    drawOverview(byId("overview"), state, scene.width);
    drawSteps(byId("steps"), state, scene.width);
    drawMemory(byId("memory-track"), state, scene);
    canvas.ariaBusy = String(!isSettled);
    if (state.picture && !hasDrawn) hasDrawn = Boolean(performance.mark("first picture"));
  });
}

/** @param {TrackId} target */
function reveal(target) {
  const y = heightOf(scene, target);
  state.revealed = null;
  if (y === undefined) return;
  if (y < AXIS + LANE || y > scene.height - 3 * LANE) scroller.scrollTop += y - scene.height / 3;
  scene = layOut();
}

async function start(mustLoad = true) {
  mustLoad ||= location.hash.includes("token=");
  await takeTokenFromAddress();
  const wanted = readAddress(mustLoad);
  if (!wanted) return;
  state.set({ overview: null, picture: null });
  loader.start(wanted);
}

connectHeader(state, startTheme(redraw));
connectLogin(state, start);
connectStatus(state);
watchForEnd(state, () => loader.loadFinal(), TABS);
connectSearch(state);
connectSelection(state);
connectSteps(state, (index) => loader.goToStep(index));
connectMemory(state, () => scene, redraw);
connectFilters(state);
connectPanel(state, (id) => loader.open(id));
const anchor = listenToPointer(canvas, scroller, state, () => scene);
listenToKeys(state, scroller, anchor);
listenToOverview(byId("overview"), state);
state.on(["overview", "picture", "view", "hovered", "selected", "links", "range"], redraw);
state.on(["matches", "query", "picked", "filters", "folded", "revealed"], redraw);
state.on(["step", "strip", "stripRange", "connection"], redraw);
scroller.addEventListener("scroll", redraw);
let loadedWidth = 0;
new ResizeObserver(() => {
  if (scroller.clientWidth > 1.2 * loadedWidth) {
    loadedWidth = scroller.clientWidth;
    loader.loadPicture();
  }
  redraw();
}).observe(scroller);
addEventListener("popstate", () => start(false)); // Back, or a URL pasted into this tab
start();
