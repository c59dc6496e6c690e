// Requests to /api/v1.

// The printed URL carries the token. Keep it for this tab, and out of the address and history.
export function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (!fields.has("token")) return;
  logIn(fields.get("token"));
  fields.delete("token");
  history.replaceState(null, "", fields.size ? `#${fields}` : location.pathname);
}

export const logIn = (token) => sessionStorage.setItem("token", token);

// An error has the answer's `status`, if there was an answer.
export async function request(method, path, body) {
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
  throw Object.assign(new Error(message ?? `The server answered ${response.status}.`), {
    status: response.status,
  });
}

// A list is a repeated parameter. What is null or empty is left out.
export function get(path, parameters = {}) {
  const pairs = Object.entries(parameters)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value !== null && value !== undefined && value !== "");
  return request("GET", `${path}?${new URLSearchParams(pairs)}`);
}

// Runs `work` one at a time. While it is out, any number of calls ask for just one more run.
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
