// One route for each behaviour of the JavaScript runtime.

import { fail } from "./broken.ts";

const loadedWith = Math.random();
const encode = (text) => new TextEncoder().encode(text);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const toHex = (buffer) => Array.from(new Uint8Array(buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");
const fromHex = (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
const messageOf = (promise) => promise.then(String, (error) => error.message);
let calls = 0;
let secret;

const routes = {
  "/warmed": () => ++calls,
  "/cached-secret": (_, env) => {
    secret ??= env.TOKEN ?? "missing";
    return secret;
  },
  "/env": (_, env) => ({ greeting: env.GREETING, keys: Object.keys(env).sort(), has: "TOKEN" in env }),
  "/random": () => [loadedWith, Math.random(), crypto.randomUUID(), toHex(crypto.getRandomValues(new Uint8Array(8)))],
  "/lazy": async () => typeof (await import("./broken.ts")).fail,
  "/echo": (request) => new Response(request.body),
  "/fetch": async (request) => fetch(await request.text()).catch((error) => `refused: ${error.name}`),
  "/clone": async () => {
    const response = new Response("twice", { status: 201 });
    response.headers.set("x-copy", await response.clone().text());
    return response;
  },
  "/text-streams": async () => {
    const start = (controller) => {
      for (const half of "a😀".split("")) controller.enqueue(half);
      controller.close();
    };
    const bytes = new ReadableStream({ start }).pipeThrough(new TextEncoderStream());
    return Array.fromAsync(bytes.pipeThrough(new TextDecoderStream()));
  },
  "/throw": () => fail("in the handler"),
  "/caught": () => Promise.resolve("in a framework").then(fail).catch(console.error),
  "/timer": () => setTimeout(fail, 0, "in a timer") && pause(20),
  "/background": (_, __, ctx) => ctx.waitUntil(pause(1).then(() => fail("in the background"))),
  "/broken-stream": () => {
    const start = (controller) => controller.enqueue(encode("first"));
    return new Response(new ReadableStream({ start, pull: () => pause(20).then(() => fail("in a stream")) }));
  },
  "/later": (_, env, ctx) => {
    const work = async () => {
      while (!(await env.MY_DATA.get("go"))) await pause(20);
      await env.MY_DATA.put("later", "done");
    };
    ctx.waitUntil(work());
  },
  "/bucket": async (_, { MY_DATA: bucket }) => {
    await bucket.put("k/text", "é");
    await bucket.put("k/json", new Response('{"a":1}').body);
    await bucket.put("k/bytes", new Uint8Array([9, 0, 255, 9]).subarray(1, 3));
    await bucket.put("k/gone", "");
    await bucket.delete("k/gone");
    const first = await bucket.list({ prefix: "k/", limit: 2 });
    return {
      values: [await bucket.get("k/text"), await bucket.get("k/json", "json"), await bucket.get("k/gone")],
      bytes: toHex(await bucket.get("k/bytes", { type: "arrayBuffer" })),
      pages: [first, await bucket.list({ prefix: "k/", cursor: first.cursor })],
      count: [await bucket.increment("n"), await bucket.increment("n", 4)],
      refused: [await messageOf(bucket.put("k", {})), await messageOf(bucket.put("k", "", { expirationTtl: 1 }))],
    };
  },
  "/digest": async (request) => toHex(await crypto.subtle.digest(await request.text(), encode("abc"))),
  "/sign": async (request) => {
    const { algorithm, key, data } = await request.json();
    const imported = await crypto.subtle.importKey("jwk", key, algorithm, false, ["sign"]);
    return toHex(await crypto.subtle.sign(algorithm, imported, encode(data)));
  },
  "/sign-later": async (request) => {
    const bytes = encode("Jefe");
    const key = await crypto.subtle.importKey("raw", bytes, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
    bytes.fill(0);
    // Enough garbage to make the collector run.
    for (let i = 0; i < 200_000; i++) secret = [new Uint8Array(200).fill(i), { i }];
    return toHex(await crypto.subtle.sign("HMAC", key, await request.arrayBuffer()));
  },
  "/verify": async (request) => {
    const { algorithm, key, data, signature } = await request.json();
    const imported = await crypto.subtle.importKey("jwk", key, algorithm, false, ["verify"]);
    return crypto.subtle.verify(algorithm, imported, fromHex(signature), encode(data));
  },
  "/subtle": () => Object.keys(SubtleCrypto.prototype).sort(),
};

export default {
  async fetch(request, env, ctx) {
    const result = await routes[new URL(request.url).pathname](request, env, ctx);
    return result instanceof Response ? result : Response.json(result ?? null);
  },

  async scheduled(controller, env) {
    await env["my-data"].put("cron", `${controller.cron} +${controller.scheduledTime % 1000}ms`);
  },
};
