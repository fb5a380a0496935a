// The top level and the warm-up requests run at build time, and all that they leave behind is in the image. This
// keeps out of it what must differ between calls or deploys.

import { callSite } from "./errors.ts";
import { isHmac } from "./hmac.ts";
import { wrap } from "./wrap.ts";

let building = true;
/** The warm-up request that is running, if any. */
let route: string | undefined;
/** What has been said about the top level or the current request, so that a loop says it once. */
const reported = new Set<string>();

/** Tells the build something, on a line of its output: see `Report` in the SDK's `build/image.rs`. */
export function report(kind: "note" | "refuse" | "warming" | "skip" | "done", text: string): void {
  if (!reported.has(text)) console.log(`@linguine ${JSON.stringify({ kind, text })}`);
  reported.add(text);
}

export function beginWarmup(path: string): void {
  route = path;
  reported.clear();
  report("warming", path);
}

export function endBuild(): void {
  building = false;
  report("done", "");
}

/** Stops code that needs the server. The build leaves such a route out, lest it cache what it missed. */
export function needsServer(what: string): void {
  if (!building) return;
  if (route !== undefined) report("skip", `${callSite()} uses ${what}`);
  throw new Error(`the top level runs at build time, without ${what}: move this into the handler`);
}

function drawsEntropy(what: string): void {
  if (!building) return;
  // Reported as well as thrown, because a framework would catch it.
  report("refuse", `${callSite()} calls ${what}, whose randomness would be the same in every call`);
  throw new Error(`${what} is not available at build time: call it in the handler`);
}

export function guardBuild(): void {
  wrap(globalThis, "fetch", () => needsServer("the network"));
  wrap(globalThis, "setTimeout", () => needsServer("timers"));
  wrap(globalThis, "setInterval", () => needsServer("timers"));
  wrap(crypto, "getRandomValues", () => drawsEntropy("crypto.getRandomValues"));
  wrap(crypto, "randomUUID", () => drawsEntropy("crypto.randomUUID"));

  // Public-key operations seed OpenSSL's generator on first use.
  for (const [method, position] of Object.entries({ importKey: 2, sign: 0, verify: 0 })) {
    wrap(crypto.subtle, method, (args) => {
      if (!isHmac(args[position])) drawsEntropy(`crypto.subtle.${method} with a public-key algorithm`);
    });
  }

  // The engine's own asks the host for each number, so it differs on every call, but traps at build time. Libraries
  // call it as they load, to make up unique property names, so the top level gets numbers from a plain generator.
  const hostRandom = Math.random;
  let state = (Date.now() % 2147483646) + 1;
  Math.random = function random(): number {
    if (!building) return hostRandom();
    if (route !== undefined) drawsEntropy("Math.random");
    report("note", `${callSite()} calls Math.random at the top level, so its value is fixed until the next build`);
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}
