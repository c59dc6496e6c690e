// Building elements. Strings only ever become text nodes.

import { printable } from "./format.js";

export const byId = (id) => document.getElementById(id);

// `element("td.number", "12")`. Children that are false, null or "" are left out.
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  fill(node, ...children);
  return node;
}

export function fill(node, ...children) {
  const present = children.flat(Infinity).filter(Boolean);
  node.replaceChildren(
    ...present.map((child) => (child instanceof Node ? child : printable(child))),
  );
}

// The context of a canvas sized for this screen, in CSS pixels.
export function prepare(canvas, width, height) {
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
  }
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return context;
}

export const titled = (node, title) => Object.assign(node, { title: printable(title ?? "") });

export const heading = (title, remark) => element("h2", title, element("small", remark));

export const facts = (pairs) =>
  element(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => [element("dt", name), element("dd", value)]),
  );

export const button = (selector, content, onclick) =>
  Object.assign(element(`button${selector}`, content), { type: "button", onclick });

// A row of buttons, of which one is pressed. `options` are pairs of value and words.
export const choices = (options, chosen, choose) =>
  element(
    "span.choices",
    options.map(([value, words]) =>
      Object.assign(
        button("", words, () => choose(value)),
        { ariaPressed: value === chosen },
      ),
    ),
  );
