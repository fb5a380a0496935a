// Takes GitHub's push webhook, checks its signature, and tells a chat room once the sender has had its answer.

/** @typedef {{WEBHOOK_SECRET: string, CHAT_URL: string}} Secrets */

/**
 * @param {string} secret
 * @param {string | null} header
 * @param {ArrayBuffer} body
 * @returns {Promise<boolean>}
 */
async function isSigned(secret, header, body) {
  const digits = /^sha256=([0-9a-f]{64})$/.exec(header ?? "")?.[1].match(/../g);
  if (!digits || !secret) return false;
  const signature = Uint8Array.from(digits, (pair) => Number.parseInt(pair, 16));
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", new TextEncoder().encode(secret), hmac, false, ["verify"]);
  return crypto.subtle.verify(hmac, key, signature, body);
}

/**
 * @param {string} url
 * @param {string} text
 * @returns {Promise<void>}
 */
async function tell(url, text) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify({ text }) });
  if (!response.ok) throw new Error(`the chat server answered ${response.status}`);
}

/** @satisfies {ExportedHandler<Secrets>} */
export default {
  async fetch(request, env, ctx) {
    const body = await request.arrayBuffer();
    if (!(await isSigned(env.WEBHOOK_SECRET, request.headers.get("x-hub-signature-256"), body))) {
      return new Response("bad signature\n", { status: 401 });
    }
    const { commits, ref } = JSON.parse(new TextDecoder().decode(body));
    if (commits) ctx.waitUntil(tell(env.CHAT_URL, `${commits.length} new commits on ${ref}`));
    return new Response(null, { status: 202 });
  },
};
