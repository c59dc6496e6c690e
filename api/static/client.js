// Requests to /api/v1.

/** @param {string} token */
export const logIn = (token) => sessionStorage.setItem("token", token);

/** The server's refusal of a request. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The server could not be reached, or has ended. */
export class NoAnswer extends Error {}

const PROXY_FAILURES = [502, 503, 504];

/** @type {Map<string, unknown> | null} */
let held = null; // answers by address, from the end of the recording on
let asking = new AbortController();

/** @type {Map<string, AbortController>} */
const byRoute = new Map();

/**
 * Ends the requests to these routes, and so the server's work on them.
 * @param {Route[]} routes
 */
export function abandon(routes) {
  for (const route of routes) {
    byRoute.get(route)?.abort();
    byRoute.delete(route);
  }
}

/** Keeps every answer from now on. */
export const holdAnswers = () => (held = new Map());
/** From now on only held answers are given: whatever takes the port next is another server. */
export const stopAsking = () => asking.abort();

export function resumeAsking() {
  held = null;
  if (asking.signal.aborted) asking = new AbortController();
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

const authorization = () => ({ Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` });

/** @returns {never} */
function failToReach() {
  throw new NoAnswer("The server does not answer.");
}

/**
 * Waits until the server is about to end, and returns a function that lets it. Returns null at once
 * if it will not tell.
 */
export async function waitForEnd() {
  const response = await fetch("api/v1/ending", { headers: authorization() });
  if (response.status !== 200 || !response.body) return null;
  const reader = response.body.getReader();
  for (;;) {
    const { done, value } = await reader.read();
    if (done) failToReach();
    if (new TextDecoder().decode(value).trim()) return () => void reader.cancel().catch(() => {});
  }
}

/**
 * Throws a `Refusal` if the server answered with an error, and `NoAnswer` if it did not answer.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function request(method, path, body) {
  const address = `api/v1/${path.replace(/^\/?(api\/v1\/)?/, "")}`;
  const { signal } = asking;
  const wanted = byRoute.get(path.split("?")[0]);
  try {
    return await ask(
      method,
      address,
      body,
      wanted ? AbortSignal.any([signal, wanted.signal]) : signal,
    );
  } catch (error) {
    if (!signal.aborted) throw error;
    if (held?.has(address)) return held.get(address);
    throw new NoAnswer("This was not loaded before tracer ended. Run the command at the top.");
  }
}

/**
 * @param {string} method
 * @param {string} address
 * @param {unknown} body
 * @param {AbortSignal} signal
 */
async function ask(method, address, body, signal) {
  /** @type {Record<string, string>} */
  const headers = authorization();
  if (body !== undefined) headers["Content-Type"] = "application/json";
  const holding = held; // an answer to an earlier request need not be final
  const sent = { method, headers, signal, body: JSON.stringify(body) };
  const response = await fetch(address, sent).catch(failToReach);
  if (response.ok) {
    const answer = response.status === 204 ? null : await response.json().catch(failToReach);
    holding?.set(address, answer);
    return answer;
  }
  const { detail } = await response.json().catch(() => ({}));
  const message = Array.isArray(detail) ? detail.map(({ msg }) => msg).join(" ") : detail;
  if (PROXY_FAILURES.includes(response.status) && !message) failToReach();
  throw new Refusal(message ?? `The server answered ${response.status}.`, response.status);
}

/**
 * A list is a repeated parameter. What is null is left out.
 * @template {Route} R
 * @param {R} path
 * @param {Query<R>} [parameters]
 * @returns {Promise<Answer<R>>}
 */
export function get(path, parameters) {
  const pairs = Object.entries(parameters ?? {})
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value !== null && value !== undefined);
  if (!byRoute.has(path)) byRoute.set(path, new AbortController());
  return request("GET", `${path}?${new URLSearchParams(pairs)}`);
}

/**
 * @param {number} recording
 * @param {number} id
 * @returns {Promise<Api["SpanDetails"]>}
 */
export const getSpan = (recording, id) => request("GET", `recordings/${recording}/spans/${id}`);

/**
 * @param {number} recording
 * @param {string} id
 * @returns {Promise<Api["StackDetails"]>}
 */
export const getStack = (recording, id) => request("GET", `recordings/${recording}/stacks/${id}`);

/**
 * The innermost span of a thread at the Unix time of a launch.
 * @param {number} recording
 * @param {number} tid
 * @param {string} time
 * @returns {Promise<Api["SpanDetails"]>}
 */
export const getLaunch = (recording, tid, time) =>
  request("GET", `recordings/${recording}/launch?tid=${tid}&time_ns=${time}`);

/**
 * Runs `work` one at a time. While it runs, any number of calls ask for just one more run.
 * A call's promise is fulfilled when no run is left.
 * @param {() => unknown} work
 */
export function oneAtATime(work) {
  let wanted = false;
  let done = Promise.resolve();
  async function runWhileWanted() {
    run.busy = true;
    await null; // let the change that woke us finish
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      run.busy = false;
    }
  }
  const run = () => {
    wanted = true;
    if (!run.busy) done = runWhileWanted();
    return done;
  };
  run.busy = false;
  return run;
}
