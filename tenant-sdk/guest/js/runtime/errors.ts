// Makes errors name the project's own files and lines, not the bundle's, and gets every one into the log.

import { files, lines } from "linguine:project";
import { wrap } from "./wrap.ts";

const BUNDLE_FRAME = /^(.*)@.*\bbundle\.js:(\d+):\d+$/;

/** Rewrites the engine's stack, leaving out the frames of this runtime. */
function sourceStack(stack: string): string {
  const places = lines.split(" ");
  let mapped = "";
  for (const frame of stack.split("\n")) {
    const [, caller, bundleLine] = BUNDLE_FRAME.exec(frame) ?? [];
    const [file, line] = places[Number(bundleLine) - 1]?.split(":") ?? [];
    if (line) mapped += `    at ${caller || "<anonymous>"} (${files[Number(file)]}:${line})\n`;
  }
  return mapped;
}

/** The file and line of the project that called into the runtime. */
export function callSite(): string {
  return /\((.*)\)/.exec(new Error().stack ?? "")?.[1] ?? "the function";
}

function describe(error: unknown, depth = 0): unknown {
  if (!(error instanceof Error)) return error;
  const cause = error.cause === undefined || depth > 4 ? "" : `\nCaused by: ${describe(error.cause, depth + 1)}`;
  return `${error.name}: ${error.message}\n${error.stack ?? ""}`.trimEnd() + cause;
}

export function logUncaught(error: unknown): void {
  console.error("Uncaught", error);
}

export function mapStacks(): void {
  const native = Object.getOwnPropertyDescriptor(Error.prototype, "stack");
  Object.defineProperty(Error.prototype, "stack", {
    ...native,
    get(this: Error): string {
      return sourceStack(native?.get?.call(this) ?? "");
    },
  });

  // Frameworks catch errors and hand them to the console, which would print no stack.
  for (const level of ["debug", "log", "info", "warn", "error"]) {
    wrap(console, level, (args) => {
      for (let i = 0; i < args.length; i++) args[i] = describe(args[i]);
    });
  }

  for (const schedule of ["setTimeout", "setInterval", "queueMicrotask"]) {
    wrap(globalThis, schedule, (args) => {
      const callback = args[0];
      if (typeof callback !== "function") return;
      args[0] = (...rest: unknown[]): void => {
        try {
          callback(...rest)?.catch?.(logUncaught);
        } catch (error) {
          logUncaught(error);
        }
      };
    });
  }
}
