// What the runtime imports: WASI, and the module that the build generates for each project.

declare module "wasi:cli/environment@0.2.10" {
  export function getEnvironment(): [string, string][];
}

declare module "wasi:cli/exit@0.2.10" {
  export function exit(status: { tag: "err"; val?: undefined }): never;
}

declare module "linguine:project" {
  export interface HostBucket {
    get(key: string): Uint8Array<ArrayBuffer> | undefined;
    set(key: string, value: Uint8Array): void;
    delete(key: string): void;
    listKeys(cursor: bigint | undefined): { keys: string[]; cursor?: bigint };
  }

  /** Each bucket's name, by the names that it has in `env`. */
  export const buckets: Record<string, string>;
  /** Both are undefined in a function without buckets, which then imports no key-value interface. */
  export const store: { open(name: string): HostBucket };
  export const atomics: { increment(bucket: HostBucket, key: string, delta: bigint): bigint };

  /** The source files, and for each line of the bundle its `FILE:LINE`, where FILE is an index into them. */
  export const files: string[];
  export const lines: string;
}
