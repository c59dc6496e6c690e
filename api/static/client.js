// Requests to /api/v1.

// The printed URL carries the token. Keep it for this tab, and out of the address and history.
export function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const token = fields.get("token");
  if (token === null) return;
  logIn(token);
  fields.delete("token");
  history.replaceState(null, "", fields.size ? `#${fields}` : location.pathname);
}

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

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Throws a `Refusal` if the server answered with an error, and an `Error` if it did not answer.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function request(method, path, body) {
  /** @type {Record<string, string>} */
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
  if (body !== undefined) headers["Content-Type"] = "application/json";
  const address = `api/v1/${path.replace(/^\/?(api\/v1\/)?/, "")}`;
  const response = await fetch(address, { method, headers, body: JSON.stringify(body) }).catch(
    () => {
      throw new Error("The server has stopped. To go on, run `tracer serve` on the recording.");
    },
  );
  if (response.ok) return response.status === 204 ? null : response.json();
  const { detail } = await response.json().catch(() => ({}));
  const message = Array.isArray(detail) ? detail.map(({ msg }) => msg).join(" ") : detail;
  throw new Refusal(message ?? `The server answered ${response.status}.`, response.status);
}

/**
 * A list is a repeated parameter. What is null or empty is left out.
 * @template {Route} R
 * @param {R} path
 * @param {Query<R>} [parameters]
 * @returns {Promise<Answer<R>>}
 */
export function get(path, parameters) {
  const pairs = Object.entries(parameters ?? {})
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value !== null && value !== undefined && value !== "");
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
 * @param {() => unknown} work
 */
export function oneAtATime(work) {
  let wanted = false;
  const run = async () => {
    wanted = true;
    if (run.busy) return;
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
  };
  run.busy = false;
  return run;
}
