// biome-ignore lint/suspicious/noExplicitAny: it stands for any of the engine's functions
type Native = (...args: any[]) => unknown;

/** Replaces a built-in method with one that first passes its arguments through `before`. */
export function wrap(owner: object, name: string, before: (args: unknown[]) => void): void {
  const methods = owner as Record<string, Native>;
  const native = methods[name];
  methods[name] = function (this: unknown, ...args: unknown[]): unknown {
    before(args);
    return native.apply(this, args);
  };
}
