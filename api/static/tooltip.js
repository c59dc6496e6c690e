// A few words on what is under the pointer.

import { byId, element, fill } from "./dom.js";
import { STATE_NAMES, STATUS_MEANINGS, duration, gapMeaning, gapTitle, plural } from "./format.js";
import { isError } from "./model.js";

const OFFSET = 14;

export function showTooltip(item, x, y) {
  const tooltip = byId("tooltip");
  const [title, ...rest] = describe(item);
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

function describe(item) {
  const length = duration(item.end - item.start);
  if (item.type === "gap") {
    return [
      gapTitle(item),
      gapMeaning(item.reason),
      item.count > 1 ? `${item.count} gaps in ${length}` : length,
    ];
  }
  if (item.type === "sample") {
    return [
      STATE_NAMES.get(item.state) ?? item.state,
      item.label?.text,
      `about ${length}, sampled`,
    ];
  }
  if (item.type === "line") return [item.label.name, item.label.source, `about ${length}, sampled`];
  if (isError(item)) {
    return item.count > 1
      ? [plural(item.count, "native error"), "Click to zoom in."]
      : [item.label.name, "A native error. Click for its message."];
  }
  if (item.count > 1) {
    const status = item.status !== "ok" && `At least one is ${item.status}.`;
    return [
      plural(item.count, "span"),
      `The longest is ${item.label.name}.`,
      status,
      "Click to zoom in.",
    ];
  }
  const timed = item.status === "ok" || item.status === "raised";
  return [
    item.label.name,
    timed && `${length} · ${item.label.kind}`,
    STATUS_MEANINGS.get(item.status),
  ];
}
