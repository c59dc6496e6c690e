// Links, as arrows from the span that caused another to that one.

import { isIdleTime } from "./devices.js";
import { isSame, trackKey } from "./model.js";
import { GUTTER, LANE, heightOf } from "./scene.js";
import { colours } from "./theme.js";

const MAX_ARROWS = 120; // more would hide the picture
const MIN_WIDTH = 3; // of a box whose arrow is worth drawing
const OVERSHOOT = 200; // how far beyond the canvas an arrow may end

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {State} state
 */
export function paintArrows(context, scene, state) {
  context.save();
  context.beginPath();
  context.rect(GUTTER, 0, scene.width, scene.height);
  context.clip();
  scene.arrows = [linksInView, linksOfSelection, launches].flatMap((find) => find(scene, state));
  for (const arrow of scene.arrows) paintArrow(context, arrow);
  context.restore();
}

/** @param {Rectangle} box */
const middleOf = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });

/**
 * @param {Scene} scene
 * @param {State} state
 * @returns {Arrow[]}
 */
function linksInView(scene, { filters, hovered }) {
  const spans = scene.boxes.filter(({ item }) => item.count === 1 && item.tid && item.id);
  const linked = spans.filter(({ item }) => item.link);
  if (!linked.length) return [];
  const byId = new Map(spans.map((box) => [`${box.item.recording}/${box.item.id}`, box]));
  const pairs = linked.flatMap((box) => {
    const cause = byId.get(`${box.item.recording}/${box.item.link}`);
    return cause ? [[cause, box]] : [];
  });
  /** @param {Box[]} pair */
  const isPointedAt = (pair) => pair.some(({ item }) => isSame(item, hovered));
  const wide = pairs.filter(([, effect]) => effect.width >= MIN_WIDTH);
  const shown = filters.arrows && wide.length <= MAX_ARROWS ? wide : [];
  return [...new Set([...shown, ...pairs.filter(isPointedAt)])].map((pair) => ({
    from: middleOf(pair[0]),
    to: middleOf(pair[1]),
    isStrong: isPointedAt(pair),
  }));
}

/**
 * From the calls on the host to what the GPU ran for them.
 * @param {Scene} scene
 * @param {State} state
 * @returns {Arrow[]}
 */
function launches(scene, { filters, hovered, selected }) {
  const runs = scene.boxes.flatMap((box) => {
    const { item } = box;
    const isDrawn = item.type === "run" && item.count === 1 && !isIdleTime(item);
    return isDrawn && item.launch ? [{ box, item, ...item.launch }] : [];
  });
  /** @param {(typeof runs)[number]} run */
  const isPointedAt = ({ item, tid, time }) =>
    [hovered, selected].some(
      (at) =>
        isSame(item, at) ||
        (at?.type === "span" &&
          at.recording === item.recording &&
          at.tid === tid &&
          at.start <= time &&
          time <= at.end),
    );
  const wide = runs.filter(({ box, time }) => box.width >= MIN_WIDTH && scene.x(time) >= GUTTER);
  const shown = filters.arrows && wide.length <= MAX_ARROWS ? wide : [];
  const pointedAt = runs.filter(isPointedAt).slice(0, MAX_ARROWS);
  return [...new Set([...shown, ...pointedAt])].map((run) => {
    const { recording, pid } = run.item;
    const { box, tid, time } = run;
    const track = scene.tracks.find((row) => row.key === trackKey({ recording, pid, tid }));
    const around = track?.content?.items.filter(({ start, end }) => start <= time && time <= end);
    const call = around?.reduce((a, b) => (b.row >= a.row ? b : a), around[0]);
    const y = heightOf(scene, { recording, pid, tid, id: call?.id }) ?? NaN;
    return {
      from: { x: Math.max(scene.x(time), GUTTER - OVERSHOOT), y },
      to: { x: box.x + Math.min(box.width / 2, 4), y: box.y + box.height / 2 },
      isStrong: isPointedAt(run),
      isLaunch: true,
    };
  });
}

/**
 * These come with the span's details, so they also lead out of the view.
 * @param {Scene} scene
 * @param {State} state
 * @returns {Arrow[]}
 */
function linksOfSelection(scene, { selected, links }) {
  if (!links || !isSame(links.of, selected)) return [];
  /** @param {Located} span */
  const pointOf = (span) => {
    const x = scene.x((span.start + span.end) / 2);
    const reachable = Math.min(Math.max(x, GUTTER - OVERSHOOT), scene.width + OVERSHOOT);
    return { x: reachable, y: heightOf(scene, span) ?? NaN };
  };
  const here = pointOf(links.here);
  const onStream = scene.boxes.filter(({ item }) => item.stream && isSame(item, selected));
  return [
    ...links.causes.map((cause) => ({ from: pointOf(cause), to: here })),
    ...[...links.effects.map(pointOf), ...onStream.map(middleOf)].map((to) => ({ from: here, to })),
  ].map((arrow) => ({ ...arrow, isStrong: true }));
}

/**
 * @param {Context} context
 * @param {Arrow} arrow
 */
function paintArrow(context, arrow) {
  // From edge to edge, so that it strikes out no name.
  const { isStrong } = arrow;
  const isDownwards = arrow.to.y - arrow.from.y > 2 * LANE;
  const isUpwards = arrow.isLaunch && !isDownwards;
  const from = { x: arrow.from.x, y: arrow.from.y + (isUpwards ? -1 : 1) * (LANE / 2 - 2) };
  const to = { x: arrow.to.x, y: arrow.to.y + (isDownwards ? -1 : 1) * (LANE / 2 - 2) };
  const sag = Math.min(90, 2 * LANE + Math.abs(to.x - from.x) / 6);
  const bend = {
    x: (from.x + to.x) / 2,
    y: isDownwards || isUpwards ? (from.y + to.y) / 2 : from.y + sag,
  };
  context.strokeStyle = context.fillStyle = colours().text;
  context.globalAlpha = isStrong ? 0.9 : 0.16;
  context.lineWidth = isStrong ? 1.5 : 1;
  context.stroke(new Path2D(`M${from.x} ${from.y}Q${bend.x} ${bend.y} ${to.x} ${to.y}`));
  const angle = Math.atan2(to.y - bend.y, to.x - bend.x);
  const size = isStrong ? 8 : 6;
  /** @param {number} turn */
  const barb = (turn) =>
    `${to.x - size * Math.cos(angle + turn)} ${to.y - size * Math.sin(angle + turn)}`;
  context.fill(new Path2D(`M${to.x} ${to.y}L${barb(0.4)}L${barb(-0.4)}Z`));
}
