// `env.NAME` for each of the manifest's buckets.

import { atomics, type HostBucket, store } from "linguine:project";
import { needsServer } from "./phase.ts";

type Value = Parameters<Bucket["put"]>[1];

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

async function toBytes(value: Value): Promise<Uint8Array> {
  if (typeof value === "string") return encoder.encode(value);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (value instanceof Blob || value instanceof ReadableStream) return toBytes(await new Response(value).arrayBuffer());
  throw new TypeError("a bucket holds a string, bytes or a stream: use JSON.stringify for other values");
}

export class NamedBucket implements Bucket {
  readonly #name: string;
  #opened: HostBucket | undefined;

  constructor(name: string) {
    this.#name = name;
  }

  #call<T>(key: string, operation: (bucket: HostBucket) => T): T {
    if (typeof key !== "string") throw new TypeError(`a key must be a string, not ${typeof key}`);
    needsServer(`the bucket ${this.#name}`);
    try {
      this.#opened ??= store.open(this.#name);
      return operation(this.#opened);
    } catch (error) {
      const { payload } = error as { payload?: { tag: string; val?: string } };
      // `env` has only the manifest's buckets, so one that is denied belongs to another function.
      const denied = "access is denied: allow it with `linguine kv grant`, and --write for writing";
      throw payload ? new Error(`bucket ${this.#name}: ${payload.val ?? denied}`) : error;
    }
  }

  // biome-ignore lint/suspicious/noExplicitAny: the overloads of `Bucket` give the type
  async get(key: string, as: BucketValueType | { type: BucketValueType } = "text"): Promise<any> {
    const type = typeof as === "string" ? as : (as.type ?? "text");
    const bytes = this.#call(key, (bucket) => bucket.get(key));
    if (bytes === undefined) return null;
    if (type === "text") return decoder.decode(bytes);
    if (type === "json") return JSON.parse(decoder.decode(bytes));
    if (type === "arrayBuffer") return bytes.buffer;
    throw new TypeError(`get takes "text", "json" or "arrayBuffer", not "${type}"`);
  }

  async put(key: string, value: Value, options: object = {}): Promise<void> {
    // Ignoring another platform's `expirationTtl` would keep data that was meant to go.
    const [option] = Object.keys(options);
    if (option) throw new TypeError(`buckets do not support the option ${option}`);
    const bytes = await toBytes(value);
    this.#call(key, (bucket) => bucket.set(key, bytes));
  }

  async delete(key: string): Promise<void> {
    this.#call(key, (bucket) => bucket.delete(key));
  }

  async increment(key: string, delta = 1): Promise<number> {
    if (!Number.isSafeInteger(delta) || delta < 0) throw new RangeError("increment takes a whole number, 0 or more");
    return Number(this.#call(key, (bucket) => atomics.increment(bucket, key, BigInt(delta))));
  }

  async list({ prefix = "", limit = 1000, cursor }: BucketListOptions = {}): Promise<BucketListing> {
    if (!(limit >= 1)) throw new RangeError("limit must be 1 or more");
    const names: string[] = [];
    let next: bigint | undefined;
    do {
      const page = this.#call(prefix, (bucket) => bucket.listKeys(next));
      for (const name of page.keys) if (name.startsWith(prefix) && (!cursor || name > cursor)) names.push(name);
      next = page.cursor;
    } while (next !== undefined);
    const keys = names
      .sort()
      .slice(0, limit)
      .map((name) => ({ name }));
    if (keys.length === names.length) return { keys, list_complete: true };
    return { keys, list_complete: false, cursor: names[keys.length - 1] };
  }
}
