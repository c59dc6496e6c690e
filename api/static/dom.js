// Building elements. Strings only ever become text nodes.

import { printable } from "./format.js";

/**
 * @template {string} Id
 * @param {Id} id
 */
export const byId = (id) => /** @type {ElementsById[Id]} */ (document.getElementById(id));

/**
 * `element("td.number", "12")`. Children that are false, null or "" are left out.
 * @template {string} Selector
 * @param {Selector} selector
 * @param {...Content} children
 */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  fill(node, ...children);
  return /** @type {ElementOf<Selector>} */ (node);
}

/**
 * @param {Element} node
 * @param {...Content} children
 */
export function fill(node, ...children) {
  const present = /** @type {unknown[]} */ (children).flat(Infinity).filter(Boolean);
  node.replaceChildren(
    ...present.map((child) => (child instanceof Node ? child : printable(child))),
  );
}

/**
 * The context of a canvas sized for this screen, in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function prepare(canvas, width, height) {
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
  }
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {Context} */ (canvas.getContext("2d"));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return context;
}

/**
 * @template {HTMLElement} T
 * @param {T} node
 * @param {unknown} title
 * @returns {T}
 */
export const titled = (node, title) => Object.assign(node, { title: printable(title ?? "") });

/**
 * @param {Content} title
 * @param {Content} remark
 */
export const heading = (title, remark) => element("h2", title, element("small", remark));

/** @param {([string, Content] | false | null | undefined)[]} pairs */
export const facts = (pairs) =>
  element(
    "dl.facts",
    pairs.map((pair) => pair && [element("dt", pair[0]), element("dd", pair[1])]),
  );

/**
 * @param {string} selector
 * @param {Content} content
 * @param {() => unknown} onclick
 */
export const button = (selector, content, onclick) =>
  Object.assign(element(`button${selector}`, content), { type: "button", onclick });

/**
 * A row of buttons, of which one is pressed. `options` are pairs of value and words.
 * @template {string} T
 * @param {[T, string][]} options
 * @param {T} chosen
 * @param {(value: T) => unknown} choose
 */
export const choices = (options, chosen, choose) =>
  element(
    "span.choices",
    options.map(([value, words]) =>
      Object.assign(
        button("", words, () => choose(value)),
        { ariaPressed: String(value === chosen) },
      ),
    ),
  );
