// Numbers and times, as people read them.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @type {(base: number, units: string[]) => (value: number) => string} */
const scaled = (base, units) => (value) => {
  let power = 0;
  while (power < units.length - 1 && value / base ** power >= 999.5) power++;
  return threeDigits.format(value / base ** power) + units[power];
};

export const count = scaled(1000, ["", "k", "M", "G", "T", "P"]);
export const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const brief = scaled(1000, [" ns", " µs", " ms", " s"]);

/** @param {number} ns */
export function duration(ns) {
  if (ns >= 7200e9) return `${threeDigits.format(ns / 3600e9)} h`;
  if (ns >= 120e9) return `${threeDigits.format(ns / 60e9)} min`;
  return ns === 0 ? "0" : brief(ns);
}

/** @param {number} value */
export const whole = (value) => value.toLocaleString("en");

/** @param {number} value */
export const rate = (value) => `${count(value)}/s`;

/** @param {number} share */
export const percent = (share) => `${threeDigits.format(share * 100)}%`;

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {string} time */
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {string} time */
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

/** The time of day if it is today, and otherwise with its date. @param {string} time */
export const when = (time) =>
  new Date(time).toDateString() === new Date().toDateString() ? clock(time) : moment(time);

/** Months are in UTC, as invoices are. */
export const thisMonth = () => new Date().toISOString().slice(0, 7);

/** Writes out the characters that would hide or reorder the text around them. @param {string} text */
export const printable = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);
