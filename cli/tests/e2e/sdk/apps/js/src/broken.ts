interface Unused {
  pushesTheLineDown: true;
}

export function fail(message: string): Unused {
  throw new RangeError(message); // The tests expect this on line 6.
}
