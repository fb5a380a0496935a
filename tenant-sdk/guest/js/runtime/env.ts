// The `env` argument. It asks the host for nothing until the function looks at it.

import { buckets } from "linguine:project";
import { getEnvironment } from "wasi:cli/environment@0.2.10";
import { NamedBucket } from "./bucket.ts";
import { needsServer } from "./phase.ts";

const values: Record<PropertyKey, unknown> = {};
for (const [key, name] of Object.entries(buckets)) values[key] = new NamedBucket(name);
let loaded = false;

function load(key?: PropertyKey): typeof values {
  if (loaded || typeof key === "symbol" || (key !== undefined && key in values)) return values;
  needsServer(key === undefined ? "env" : `env.${key}`);
  for (const [name, value] of getEnvironment()) values[name] ??= value;
  loaded = true;
  return values;
}

export const env: Env = new Proxy(values, {
  get: (_, key) => load(key)[key],
  has: (_, key) => key in load(key),
  ownKeys: () => Reflect.ownKeys(load()),
  getOwnPropertyDescriptor: (_, key) => Reflect.getOwnPropertyDescriptor(load(key), key),
});
