// Requests to /api/v1.

// The printed URL carries the token. Keep it for this tab, and out of the history.
function token() {
  const offered = new URLSearchParams(location.hash.slice(1)).get("token");
  if (offered) {
    sessionStorage.setItem("token", offered);
    history.replaceState(null, "", location.pathname);
  }
  return sessionStorage.getItem("token") ?? "";
}

export async function get(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, v]) => v !== null));
  const headers = { Authorization: `Bearer ${token()}` };
  const response = await fetch(`api/v1/${path}?${query}`, { headers }).catch(() => {
    throw new Error("The server has stopped. To go on, run `tracer serve` on the recording.");
  });
  if (response.status === 401) {
    throw new Error(
      "Not logged in. Open the whole URL that tracer printed, with its #token=… part.",
    );
  }
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({}));
    throw new Error(
      typeof detail === "string" ? detail : `The server answered ${response.status}.`,
    );
  }
  return response.json();
}
