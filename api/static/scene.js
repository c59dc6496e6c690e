// Where everything is, in pixels. Drawing and pointing both work from this.

import { isError, processKey, trackKey } from "./model.js";

export const GUTTER = 184;
export const AXIS = 24;
export const PROCESS = 24;
export const LANE = 18;
const STRIP = 6;
const PADDING = 4;
const MARKER = 11; // the width of an error, which has no length
const REACH = 3; // how far a pointer may miss a thin box
const SPARE_ROWS = 3; // a track keeps so many empty rows, or it would jump at every move

/** @type {Map<string, number>} */
const heights = new Map(); // in rows, by track

/**
 * @param {State} state
 * @param {number} width
 * @param {number} height
 * @param {number} scrollTop
 */
export function buildScene(state, width, height, scrollTop) {
  const scale = (width - GUTTER) / state.length;
  /** @param {number} time */
  const x = (time) => GUTTER + (time - state.view.start) * scale;
  /** @param {number} pixel */
  const timeAt = (pixel) => state.view.start + (pixel - GUTTER) / scale;
  /** @type {Scene} */
  const scene = {
    width,
    height,
    fullHeight: 0,
    x,
    timeAt,
    processes: [],
    tracks: [],
    boxes: [],
    arrows: [],
  };
  /**
   * @param {number} top
   * @param {number} bottom
   */
  const inView = (top, bottom) => bottom > AXIS && top < height;
  /**
   * @param {Item} item
   * @param {number} top
   * @param {number} boxHeight
   */
  const place = (item, top, boxHeight) => {
    const [left, right] = [Math.max(x(item.start), GUTTER), Math.min(x(item.end), width)];
    if (right < left || !inView(top, top + boxHeight)) return;
    const margin = isError(item) ? MARKER / 2 : 0;
    const across = Math.max(right - left + 2 * margin, 1);
    scene.boxes.push({ item, x: left - margin, y: top, width: across, height: boxHeight });
  };

  let y = AXIS - scrollTop;
  for (const process of state.overview?.processes ?? []) {
    const key = processKey(process);
    const isFolded = state.folded.has(key);
    const shown = process.tracks.filter((track) => isShown(track, state));
    const tracks = isFolded ? [] : shown.map((track) => measure(track, state));
    const processHeight = tracks.reduce((sum, track) => sum + track.height, PROCESS);
    scene.processes.push({ process, key, y, height: processHeight, isFolded });
    for (const gap of state.picture?.gaps.get(key) ?? []) place(gap, y, processHeight);
    y += PROCESS;
    for (const row of tracks) {
      const top = y + PADDING + (row.track.stream === undefined ? STRIP : PADDING);
      scene.tracks.push({ ...row, y, top });
      if (row.content && inView(y, y + row.height)) {
        placeTrack(row.content, row.isFolded, y + PADDING, top, place);
      }
      y += row.height;
    }
  }
  scene.fullHeight = y + scrollTop;
  return scene;
}

/**
 * A thread or a GPU's stream with nothing in the picture does not exist at that time.
 * @param {Track} track
 * @param {State} state
 */
function isShown(track, { filters, picture }) {
  if (track.device !== undefined && track.stream) return picture?.tracks.has(trackKey(track));
  if (track.tid === track.pid || track.stream !== undefined) return true;
  return (filters.idle || !track.isIdle) && picture?.tracks.has(trackKey(track));
}

/**
 * @param {Track} track
 * @param {State} state
 */
function measure(track, state) {
  const key = trackKey(track);
  const [content, isFolded] = [state.picture?.tracks.get(key), state.folded.has(key)];
  const [needed, before] = [content?.rows ?? 0, heights.get(key) ?? 0];
  if (needed > before || needed < before - SPARE_ROWS) heights.set(key, needed);
  const rows = isFolded ? 1 : Math.max(1, heights.get(key) ?? 0);
  return { track, key, content, isFolded, height: 2 * PADDING + STRIP + 2 + LANE * rows };
}

/**
 * @param {TrackContent} content
 * @param {boolean} isFolded
 * @param {number} stripTop
 * @param {number} top
 * @param {(item: Item, top: number, height: number) => void} place
 */
function placeTrack({ samples, items }, isFolded, stripTop, top, place) {
  for (const sample of samples) place(sample, stripTop, STRIP - 2);
  const shown = isFolded ? items.filter((item) => item.depth === 0) : items;
  // Errors last, so that they lie on top.
  for (const errors of [false, true]) {
    for (const item of shown) {
      if (isError(item) === errors) place(item, top + (isFolded ? 0 : LANE * item.row), LANE - 1);
    }
  }
}

/**
 * The height of a span's middle, or of its track's first row if the picture does not have it.
 * @param {Scene} scene
 * @param {TrackId & { id?: number }} span
 */
export function heightOf(scene, { recording, pid, tid, id }) {
  const track = scene.tracks.find(({ key }) => key === trackKey({ recording, pid, tid }));
  if (!track) return scene.processes.find(({ key }) => key === processKey({ recording, pid }))?.y;
  const span = !track.isFolded && track.content?.items.find((item) => id && item.id === id);
  return track.top + LANE * ((span ? span.row : 0) + 0.5);
}

/**
 * The process or track whose name is at this height.
 * @param {Scene} scene
 * @param {number} y
 */
export function headerAt(scene, y) {
  if (y < AXIS) return undefined;
  const process = scene.processes.find((row) => row.y <= y && y < row.y + PROCESS);
  return process ?? scene.tracks.find((row) => row.y <= y && y < row.y + row.height);
}

/**
 * @param {Scene} scene
 * @param {number} x
 * @param {number} y
 */
export function itemAt(scene, x, y) {
  if (x < GUTTER || y < AXIS) return null;
  const row = scene.boxes.filter((box) => box.y <= y && y <= box.y + box.height);
  /**
   * @param {Box} box
   * @param {number} reach
   */
  const near = (box, reach) => box.x - reach <= x && x <= box.x + box.width + reach;
  const marks = row.filter((box) => box.item.type !== "gap");
  const box = marks.findLast((b) => near(b, 0)) ?? marks.findLast((b) => near(b, REACH));
  return (box ?? row.findLast((b) => near(b, 1)))?.item ?? null;
}
