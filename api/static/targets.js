// A daemon's targets: attach, change a budget, keep a snapshot, detach, and open a recording.

import { get, messageOf, request } from "./client.js";
import { element, fill } from "./dom.js";
import { count, duration, percent } from "./format.js";

/**
 * @typedef {Api["TargetEntry"]} Target
 * @typedef {HTMLButtonElement | HTMLSelectElement} Control
 * @typedef {(control: Control, method: string, path: string, json?: object) => Promise<unknown>} Act
 */

const REFRESH_MS = 2000;
const BUDGETS = [0.5, 1, 2, 5, 10, "off"];
const TITLES = ["Id", "Name", "State", "Pid", "For", "Since", "Budget"];
const FIGURES = ["Est. cost", "Traced", "Spans/s", "Lost", "Disk"];

/** @param {Target} target */
const isLive = ({ state }) => state === "live" || state === "attaching";
/** @param {string | number} budget */
const budgetName = (budget) => (budget === "off" ? "every call" : `${budget}%`);
/** @param {string} value */
const asBudget = (value) => (value === "off" ? value : Number(value));

/**
 * @param {HTMLElement} container
 * @param {(id: number) => unknown} openRecording
 */
export function mountTargets(container, openRecording) {
  const sheet = { rel: "stylesheet", href: new URL("targets.css", import.meta.url) };
  document.head.append(Object.assign(element("link"), sheet));
  /** @type {Map<number, ReturnType<typeof makeRow>>} */
  const rows = new Map(); // by id. They stay in place, so that a menu stays open and focus stays put.
  const body = element("tbody");
  const problem = element("span.doubt");
  problem.setAttribute("role", "alert");
  const empty = element("p.faint", "No targets yet. Give a pid, or add a rule to the config.");
  const heads = [
    ...TITLES.map((t) => element("th", t)),
    FIGURES.map((t) => element("th.number", t)),
  ];
  const table = element(
    "table.grid",
    element("thead", element("tr", ...heads, element("th"))),
    body,
  );
  let isUnreachable = false;

  async function refresh() {
    try {
      show(await get("targets"));
      if (isUnreachable) fill(problem);
      isUnreachable = false;
    } catch (error) {
      isUnreachable = true;
      fill(problem, messageOf(error));
    }
  }

  /**
   * `control` is off until the daemon has answered, which for an attach can take seconds.
   * @type {Act}
   */
  async function act(control, method, path, json) {
    control.disabled = true;
    fill(problem);
    const isDone = await request(method, `/api/v1/targets${path}`, json).then(
      () => true,
      (error) => fill(problem, error.message),
    );
    control.disabled = false;
    await refresh();
    return isDone;
  }

  /** @param {Target[]} entries */
  function show(entries) {
    entries.sort((a, b) => Number(isLive(b)) - Number(isLive(a)) || b.id - a.id);
    for (const [id, row] of rows) {
      if (!entries.some((entry) => entry.id === id)) rows.delete(id) && row.node.remove();
    }
    entries.forEach((entry, at) => {
      const row = rows.get(entry.id) ?? makeRow(entry, act, openRecording);
      rows.set(entry.id, row);
      const { node, update } = row;
      update(entry);
      if (body.children[at] !== node) body.insertBefore(node, body.children[at] ?? null);
    });
    table.hidden = !entries.length;
    empty.hidden = !table.hidden;
  }

  fill(container, element("div.targets", makeForm(act, problem), table, empty));
  table.hidden = empty.hidden = true;
  const poll = async () => {
    if (container.checkVisibility() && !document.hidden) await refresh();
    setTimeout(poll, REFRESH_MS);
  };
  new IntersectionObserver(([seen]) => seen.isIntersecting && refresh()).observe(container);
  poll();
}

/** @param {string} label */
function budgetMenu(label) {
  const menu = element("select", BUDGETS.map(budgetOption));
  menu.setAttribute("aria-label", label);
  return menu;
}

/** @param {string | number} value */
const budgetOption = (value) =>
  Object.assign(element("option", budgetName(value)), { value: String(value) });

/**
 * @param {Act} act
 * @param {HTMLElement} problem
 */
function makeForm(act, problem) {
  const pid = Object.assign(element("input"), { type: "number", min: "1", required: true });
  const budget = Object.assign(budgetMenu("Budget of the new target"), { value: "2" });
  const submit = element("button", "Attach");
  const form = element("form.tools", element("label", "Pid ", pid), budget, submit, problem);
  form.onkeydown = (event) => event.stopPropagation(); // or digits would be the page's shortcuts
  form.onsubmit = async (event) => {
    event.preventDefault();
    const wanted = { pid: pid.valueAsNumber, budget: asBudget(budget.value) };
    if (await act(submit, "POST", "", wanted)) pid.value = "";
  };
  return form;
}

/**
 * @param {Target} target
 * @param {Act} act
 * @param {(id: number) => unknown} openRecording
 */
function makeRow({ id, name }, act, openRecording) {
  /**
   * @param {string} text
   * @param {(node: HTMLButtonElement) => unknown} action
   */
  const button = (text, action) => {
    const node = element("button.link", text);
    node.onclick = () => action(node);
    return node;
  };
  const menu = budgetMenu(`Budget of target ${id}`);
  menu.onchange = () => act(menu, "PATCH", `/${id}`, { budget: asBudget(menu.value) });
  const keep = button("Keep", (node) => act(node, "POST", `/${id}/keep`));
  keep.title = "Keep a snapshot of the time around now, as a recording of its own";
  const detach = button("Detach", (node) => act(node, "POST", `/${id}/detach`));
  const remove = button("Remove", (node) => {
    if (confirm(`Remove recording ${id} for good?`)) act(node, "DELETE", `/${id}`);
  });
  const [facts, figures] = [
    [1, 2, 3, 4].map(() => element("td")),
    FIGURES.map(() => element("td.number")),
  ];
  const [pastBudget, why] = [element("span"), element("span.faint")];
  const node = element(
    "tr",
    element("td", String(id)),
    element(
      "td",
      button(name, () => openRecording(id)),
    ),
    facts,
    element("td", menu, pastBudget),
    figures,
    element("td.actions", keep, detach, remove, why),
  );
  node.dataset.target = String(id);

  /** @param {Target} entry */
  function update(entry) {
    const budget = entry.budget_percent ?? "off";
    if (![...menu.options].some(({ value }) => value === String(budget))) {
      menu.append(budgetOption(budget));
    }
    if (!menu.disabled && menu.value !== String(budget)) menu.value = String(budget);
    factsOf(entry).forEach((text, at) => fill(facts[at], text));
    figuresOf(entry).forEach((text, at) => fill(figures[at], text));
    fill(pastBudget, !isLive(entry) && budgetName(budget));
    fill(why, entry.reason);
    why.title = why.textContent;
    menu.hidden = detach.hidden = !isLive(entry);
    remove.hidden = isLive(entry);
    keep.hidden = entry.state === "kept";
    node.dataset.state = entry.state;
  }
  return { node, update };
}

/** @param {Target} entry */
function factsOf(entry) {
  const children = entry.processes.filter((pid) => !entry.pids.includes(pid)).length;
  const length = Number(entry.ended_ns) - Number(entry.started_ns);
  return [
    entry.state === "kept" ? `snapshot of ${entry.kept_from}, ${duration(length)}` : entry.state,
    entry.pids.join(", ") + (children && isLive(entry) ? ` +${children}` : ""),
    entry.rule ? "rule" : entry.uid === null ? "root" : `user ${entry.uid}`,
    new Date(Number(entry.started_ns) / 1e6).toLocaleString(),
  ];
}

/** @param {Target} entry */
function figuresOf(entry) {
  const live = entry.state === "live";
  return [
    live && percent(entry.overhead_ratio),
    live && percent(entry.traced_ratio),
    live && count(Math.round(entry.spans_per_second)),
    count(entry.lost_events),
    `${(entry.disk_bytes / 1e6).toFixed(1)} MB`,
  ];
}
