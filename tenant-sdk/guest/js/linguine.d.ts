// The types of a linguine function. `Env` gets its fields from linguine.toml, in env.d.ts.

/** Variables, secrets and buckets. Declare a secret with `interface Env { API_KEY: string }`. */
// biome-ignore lint/suspicious/noEmptyInterface: each project merges its own fields into it
interface Env {}

/** The default export of a function. */
interface ExportedHandler<E = Env> {
  fetch?(request: Request, env: E, ctx: ExecutionContext): Response | Promise<Response>;
  scheduled?(controller: ScheduledController, env: E, ctx: ExecutionContext): void | Promise<void>;
}

interface ExecutionContext {
  /** Keeps the call going until `work` settles, after the response has been sent. */
  waitUntil(work: Promise<unknown>): void;
}

interface ScheduledController {
  /** The expression in linguine.toml that fired. */
  readonly cron: string;
  /** When the call was due, in milliseconds since 1970. One that makes up for a missed time runs later. */
  readonly scheduledTime: number;
}

type BucketValueType = "text" | "json" | "arrayBuffer";

interface BucketListOptions {
  prefix?: string;
  /** The most keys to return: 1,000 by default. */
  limit?: number;
  /** Where the last page ended. */
  cursor?: string;
}

interface BucketListing {
  keys: { name: string }[];
  list_complete: boolean;
  cursor?: string;
}

/** Keys and values that outlive a call. */
interface Bucket {
  get(key: string, type?: "text" | { type: "text" }): Promise<string | null>;
  get<T = unknown>(key: string, type: "json" | { type: "json" }): Promise<T | null>;
  get(key: string, type: "arrayBuffer" | { type: "arrayBuffer" }): Promise<ArrayBuffer | null>;
  put(key: string, value: string | ArrayBuffer | ArrayBufferView | Blob | ReadableStream): Promise<void>;
  delete(key: string): Promise<void>;
  list(options?: BucketListOptions): Promise<BucketListing>;
  /** Adds to a counter, atomically, and returns its new value. A missing key counts from 0. */
  increment(key: string, delta?: number): Promise<number>;
}
