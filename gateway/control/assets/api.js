// The admin API. The token lives in sessionStorage, which unlike a cookie belongs to this port and this tab alone.

export const session = {
  get token() {
    return sessionStorage.getItem("token");
  },
  set token(token) {
    if (token) sessionStorage.setItem("token", token);
    else sessionStorage.removeItem("token");
  },
  get range() {
    return sessionStorage.getItem("range") ?? "5m";
  },
  set range(range) {
    sessionStorage.setItem("range", range);
  },
};

/** @type {(path: string, options: RequestInit) => Promise<Response>} */
async function ask(path, options) {
  const headers = { "content-type": "application/json", authorization: `Bearer ${session.token}` };
  const response = await fetch(path, { ...options, headers, credentials: "omit" }).catch(() => {
    throw new Error("The server does not answer. Check that it is running.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  if (response.status === 401) dispatchEvent(new CustomEvent("refused", { detail: problem.detail }));
  throw new Error(problem.detail);
}

/** @type {(path: string, query: Query) => string} */
function address(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  return `api/v1${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`;
}

/** @type {(path: string, query?: Query, signal?: AbortSignal) => Promise<any>} */
export const get = async (path, query = {}, signal) => (await ask(address(path, query), { signal })).json();

/** @type {(method: string, path: string, query: Query, body?: object) => Promise<Response>} */
export const send = (method, path, query, body) => ask(address(path, query), { method, body: JSON.stringify(body) });

/** Trades a sign-in link's code for its token. @param {string} code */
export async function redeem(code) {
  session.token = (await (await ask("sign-in", { method: "POST", body: JSON.stringify({ code }) })).json()).token;
}
