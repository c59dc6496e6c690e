// Where everything is, in pixels. Drawing and pointing both work from this.

import { isError, processKey, trackKey } from "./model.js";

export const GUTTER = 184;
export const AXIS = 24;
export const PROCESS = 24;
const STRIP = 7;
const LANE = 19;
const PADDING = 5;
const MARKER = 11; // the width of an error, which has no length
const REACH = 3; // how far a pointer may miss a thin box

export function buildScene(state, width, height, scrollTop) {
  const scale = (width - GUTTER) / state.length;
  const x = (time) => GUTTER + (time - state.view.start) * scale;
  const scene = { width, height, x, processes: [], tracks: [], boxes: [], fullHeight: AXIS };
  const inView = (top, bottom) => bottom > AXIS && top < height;
  const place = (item, top, boxHeight) => {
    const [left, right] = [Math.max(x(item.start), GUTTER), Math.min(x(item.end), width)];
    if (right < left || !inView(top, top + boxHeight)) return;
    const margin = isError(item) ? MARKER / 2 : 0;
    scene.boxes.push({
      item,
      x: left - margin,
      y: top,
      width: Math.max(right - left + 2 * margin, 1),
      height: boxHeight,
    });
  };

  let y = AXIS - scrollTop;
  for (const process of state.overview?.processes ?? []) {
    const heights = process.tracks.map(({ lanes }) => 2 * PADDING + STRIP + LANE * (1 + lanes));
    const processHeight = heights.reduce((sum, next) => sum + next, PROCESS);
    if (inView(y, y + processHeight)) scene.processes.push({ process, y });
    for (const gap of state.picture?.gaps.get(processKey(process)) ?? [])
      place(gap, y, processHeight);
    y += PROCESS;
    process.tracks.forEach((track, index) => {
      if (inView(y, y + heights[index])) {
        scene.tracks.push({ track, y, height: heights[index] });
        const content = state.picture?.tracks.get(trackKey(track));
        if (content) placeTrack(content, track.lanes, y + PADDING, place);
      }
      y += heights[index];
    });
  }
  scene.fullHeight = y + scrollTop;
  return scene;
}

function placeTrack({ samples, lines, spans }, lanes, top, place) {
  for (const sample of samples) place(sample, top, STRIP - 1);
  for (const line of lines) place(line, top + STRIP, LANE - 1);
  // Errors last, so that they lie on top.
  for (const span of [...spans.filter((span) => !isError(span)), ...spans.filter(isError)]) {
    if (span.depth < lanes) place(span, top + STRIP + LANE * (1 + span.depth), LANE - 1);
  }
}

export function itemAt(scene, x, y) {
  if (x < GUTTER || y < AXIS) return null;
  const row = scene.boxes.filter((box) => box.y <= y && y <= box.y + box.height);
  const near = (box, reach) => box.x - reach <= x && x <= box.x + box.width + reach;
  const marks = row.filter((box) => box.item.type !== "gap");
  const box = marks.findLast((b) => near(b, 0)) ?? marks.findLast((b) => near(b, REACH));
  return (box ?? row.findLast((b) => near(b, 1)))?.item ?? null;
}
