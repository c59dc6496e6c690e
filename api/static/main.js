// Wires the page together: server → state → scene → canvas, and input → state.

import { showDetails } from "./details.js";
import { byId } from "./dom.js";
import { drawTimeline } from "./draw.js";
import { connectHeader } from "./header.js";
import { listenToTimeline } from "./input.js";
import { Loader } from "./loader.js";
import { drawOverview, listenToOverview } from "./overview.js";
import { buildScene } from "./scene.js";
import { State } from "./state.js";
import { startTheme } from "./theme.js";

const canvas = byId("timeline");
const scroller = byId("scroller");
const layOut = () =>
  buildScene(state, scroller.clientWidth, scroller.clientHeight, scroller.scrollTop);

export const state = new State();
export let scene = layOut();
const loader = new Loader(state, () => scroller.clientWidth);
let frame = null;

function redraw() {
  canvas.ariaBusy = true;
  frame ??= requestAnimationFrame(() => {
    frame = null;
    scene = layOut();
    byId("spacer").style.height = `${Math.max(0, scene.fullHeight - scene.height)}px`;
    drawTimeline(canvas, scene, state);
    drawOverview(byId("overview"), state, scene.width);
    canvas.ariaBusy = loader.busy || !state.picture;
  });
}

const toggleTheme = startTheme(redraw);
connectHeader(state, toggleTheme);
listenToTimeline({ canvas, scroller, state, scene: () => scene, toggleTheme });
listenToOverview(byId("overview"), state);
state.on(["overview", "picture", "view", "hovered", "selected"], redraw);
state.on(["selected"], () => showDetails(state));
state.on(["hottest"], () => state.selected || showDetails(state));
scroller.addEventListener("scroll", redraw);
new ResizeObserver(() => {
  redraw();
  loader.loadPicture();
}).observe(scroller);
addEventListener("hashchange", () => loader.start()); // the URL with its token, pasted later
loader.start();
