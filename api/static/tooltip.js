// The tooltip, which describes what is under the pointer.

import { describeRun } from "./devices.js";
import { byId, element, fill } from "./dom.js";
import {
  STATE_NAMES,
  STATUS_MEANINGS,
  duration,
  gapMeaning,
  gapTitle,
  plural,
  shortPath,
} from "./format.js";
import { isHostCall } from "./kinds.js";
import { isError } from "./model.js";
import { isRough } from "./nest.js";

const OFFSET = 14;

/**
 * @param {Content[]} lines
 * @param {PointerEvent} event
 */
export function showTooltip([title, ...rest], { clientX: x, clientY: y }) {
  const tooltip = byId("tooltip");
  fill(
    tooltip,
    element("strong", title),
    rest.filter(Boolean).map((line) => element("div", line)),
  );
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  tooltip.style.left = `${Math.max(0, Math.min(x + OFFSET, innerWidth - width - 8))}px`;
  tooltip.style.top = `${y + OFFSET + height > innerHeight ? y - height - OFFSET : y + OFFSET}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}

/** @param {Label} label */
export function describeLabel(label) {
  if (label.kind !== "line") return [label.name, label.source];
  return [`${shortPath(label.name)} in ${label.function}`, element("code", label.source)];
}

/** @param {Frame} frame */
export function frameLength(frame) {
  const length = duration(frame.end - frame.start);
  if (frame.sampled) return `about ${length}, sampled`;
  if (isRough(frame)) return `${length} of merged spans, some perhaps on other lines. Zoom in.`;
  return `${length} from its first span here to its last`;
}

/** @param {Item} item */
export function describeItem(item) {
  const length = duration(item.end - item.start);
  if (item.type === "run") return describeRun(item);
  if (item.type === "gap") {
    const extent = item.count > 1 ? `${item.count} gaps in ${length}` : length;
    return [gapTitle(item), gapMeaning(item.reason), extent];
  }
  if (item.type === "sample") {
    const state = STATE_NAMES.get(item.state) ?? item.state;
    return [state, item.label?.texts[0], `about ${length}, sampled`];
  }
  if (item.type === "frame") return [...describeLabel(item.label), frameLength(item)];
  if (isError(item)) {
    return item.count > 1
      ? [plural(item.count, "native error"), "Click to zoom in."]
      : [item.label.name, "A native error. Click for its message."];
  }
  if (item.count > 1) {
    return [
      plural(item.count, "span"),
      `The longest is ${item.label.name}.`,
      item.status !== "ok" && `At least one is ${item.status}.`,
      "Click to zoom in.",
    ];
  }
  const { name, kind } = item.label;
  const timed = item.status === "ok" || item.status === "raised";
  return [
    name,
    timed && `${length}${isHostCall(kind) ? " of host time" : ""} · ${kind}`,
    STATUS_MEANINGS.get(item.status),
  ];
}
