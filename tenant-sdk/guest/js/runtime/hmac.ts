// The engine's HMAC key points at the bytes that it was imported from, without copying them or keeping them alive, so
// it would sign with whatever lay there later. This gives each key a copy that stays put.

/** Larger than any buffer whose content lives inside its object, where the collector would move it. */
const UNMOVED = 1024;
const copies = new WeakMap<CryptoKey, Uint8Array>();

export function isHmac(algorithm: unknown): boolean {
  const name = typeof algorithm === "string" ? algorithm : (algorithm as Algorithm | undefined)?.name;
  return name?.toUpperCase() === "HMAC";
}

function bytesOf(data: unknown): Uint8Array {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  const binary = atob(((data as JsonWebKey).k ?? "").replaceAll("-", "+").replaceAll("_", "/"));
  return Uint8Array.from(binary, (character) => character.charCodeAt(0));
}

export function repairHmacKeys(): void {
  const native = crypto.subtle.importKey.bind(crypto.subtle) as (...args: unknown[]) => Promise<CryptoKey>;
  crypto.subtle.importKey = async (format: unknown, data: unknown, ...rest: unknown[]): Promise<CryptoKey> => {
    // The engine checks the arguments, and makes every other kind of key well.
    const checked = native(format, data, ...rest);
    if (!isHmac(rest[0])) return checked;
    const keep = async (): Promise<CryptoKey> => {
      const bytes = bytesOf(data);
      const copy = new Uint8Array(new ArrayBuffer(Math.max(UNMOVED, bytes.length)), 0, bytes.length);
      copy.set(bytes);
      const key = await native("raw", copy, ...rest);
      copies.set(key, copy);
      return key;
    };
    return (await Promise.all([checked, keep()]))[1];
  };
}
