// Hands each request to the project's default export.

import { env } from "./env.ts";
import { logUncaught } from "./errors.ts";
import { beginWarmup, endBuild, report } from "./phase.ts";
import { breakOffOnError } from "./responses.ts";

/** The part of the engine's fetch event that warm-up can stand in for. */
interface Call {
  readonly request: Request;
  waitUntil(work: Promise<unknown>): void;
}

async function answer(app: ExportedHandler, call: Call): Promise<Response> {
  const { request } = call;
  const ctx: ExecutionContext = { waitUntil: (work) => call.waitUntil(Promise.resolve(work).catch(logUncaught)) };
  try {
    if (app.scheduled && request.method === "POST") {
      const cron = request.headers.get("linguine-cron");
      if (cron !== null) {
        const scheduledTime = Date.parse(request.headers.get("linguine-cron-time") ?? "") || Date.now();
        await app.scheduled({ cron, scheduledTime }, env, ctx);
        return new Response(null, { status: 204 });
      }
    }
    if (!app.fetch) return new Response("Not Found\n", { status: 404 });
    const response = await app.fetch(request, env, ctx);
    if (!(response instanceof Response)) throw new TypeError(`fetch must return a Response, not ${typeof response}`);
    return breakOffOnError(response);
  } catch (error) {
    logUncaught(error);
    return new Response("Internal Server Error\n", { status: 500 });
  }
}

async function warm(app: ExportedHandler, path: string): Promise<void> {
  beginWarmup(path);
  const pending: Promise<unknown>[] = [];
  const request = new Request(`http://localhost${path}`);
  const response = await answer(app, { request, waitUntil: (work) => pending.push(work) });
  if (response.status >= 500) report("refuse", `it answered ${response.status}`);
  await response.arrayBuffer();
  await Promise.all(pending);
}

/** Runs at build time, once the project's bundle has loaded. */
export async function serve(module: { default?: ExportedHandler }, warmup: string[]): Promise<void> {
  const app = module.default;
  if (typeof app?.fetch !== "function" && typeof app?.scheduled !== "function") {
    return report("refuse", "the main file has no handler: write `export default { fetch(request, env, ctx) {…} }`");
  }
  for (const path of warmup) await warm(app, path);
  addEventListener("fetch", (event) => {
    const call = event as Event & Call & { respondWith(response: Promise<Response>): void };
    call.respondWith(answer(app, call));
  });
  endBuild();
}
