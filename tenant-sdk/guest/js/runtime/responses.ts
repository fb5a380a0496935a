// Two repairs to the engine's `Response`. It has no `clone`, and when its stream fails, the engine ends the body as if
// it were whole.

import { exit } from "wasi:cli/exit@0.2.10";
import { logUncaught } from "./errors.ts";

/** The responses whose body is a stream. Asking a response for its `body` would make every body one, which is slow. */
const streaming = new WeakSet<Response>();

function withBody(response: Response, body: ReadableStream | null): Response {
  return new Response(body, { status: response.status, statusText: response.statusText, headers: response.headers });
}

/** Splitting the body locks it, so from then on the original reads from one of the halves. */
function clone(this: Response): Response {
  if (!this.body) return withBody(this, null);
  const [mine, theirs] = this.body.tee().map((half) => withBody(this, half));
  for (const name of ["body", "bodyUsed", "arrayBuffer", "blob", "formData", "json", "text"] as const) {
    const get = (): unknown => (typeof mine[name] === "function" ? mine[name].bind(mine) : mine[name]);
    Object.defineProperty(this, name, { get, configurable: true });
  }
  streaming.add(this);
  return theirs;
}

export function repairResponse(): void {
  globalThis.Response = new Proxy(Response, {
    construct(native, args, target): Response {
      const response = Reflect.construct(native, args, target === Response ? native : target);
      if (args[0] instanceof ReadableStream) streaming.add(response);
      return response;
    },
  });
  Response.prototype.constructor = Response;
  Response.prototype.clone = clone;
}

export function breakOffOnError(response: Response): Response {
  const reader = streaming.has(response) ? response.body?.getReader() : undefined;
  if (!reader) return response;
  const pull = async (controller: ReadableStreamDefaultController): Promise<void> => {
    try {
      const { done, value } = await reader.read();
      if (done) controller.close();
      else if (value instanceof Uint8Array) controller.enqueue(value);
      else throw new TypeError("a response's stream must yield Uint8Array chunks: use a TextEncoder");
    } catch (error) {
      logUncaught(error);
      exit({ tag: "err" });
    }
  };
  // Reading nothing ahead lets each chunk go out before the next can fail.
  return withBody(response, new ReadableStream({ pull }, { highWaterMark: 0 }));
}
