/** Numbers and times as people read them, in the browser's locale. */

const formats = new Map();

/** @param {Intl.NumberFormatOptions} options @returns {(value: number) => string} */
function formatter(options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat(undefined, options).format);
  return formats.get(key);
}

export const whole = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });

/** A share. One that is near 0 or 1 gets the digits that tell it from those. @param {number} share */
export function percent(share) {
  const gap = Math.min(Math.abs(share), Math.abs(1 - share));
  const digits = gap > 1e-12 ? Math.max(1, -Math.floor(Math.log10(100 * gap))) : 0;
  return formatter({ style: "percent", maximumFractionDigits: digits })(share);
}

export const counted = (count, noun, format = whole) => `${format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** An estimate, to this many significant digits or to the last whole one. @param {number} value */
export function real(value, digits = 5) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-6 || size >= 1e21)) {
    return formatter({ notation: "scientific", maximumSignificantDigits: digits })(value).replace("E", "e");
  }
  return size >= 10 ** digits ? whole(value) : formatter({ maximumSignificantDigits: digits })(value + 0);
}

/** A value with every digit that it was sent with. @param {number | null} value */
export const asSent = (value) => (value === null ? "missing" : real(value, 17));

/** A mean, with the digits that show a hundredth of its standard deviation. */
export function mean(value, deviation) {
  if (value === null) return "missing";
  const digits = Math.ceil(Math.log10(Math.abs(value) / deviation)) + 2;
  return real(value, Math.min(Math.max(digits || 0, 3), 15));
}

/** A tag's value as the service compares it, and as a reader sees it. */
export const tagText = (value) => String(value ?? "");
export const tagLabel = (value) => tagText(value) || "(empty)";

export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${real(count / 1000 ** power, 3)} ${["B", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [
    [86400, "day"],
    [3600, "hour"],
    [60, "minute"],
  ];
  const [length, unit] = units.find(([each]) => seconds % each === 0) ?? [1, "second"];
  return counted(seconds / length, unit);
}

/** The time of day, with the date unless it is today. */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const timeStyle = date.getSeconds() ? "medium" : "short";
  return date.toLocaleString(undefined, { timeStyle, dateStyle: today ? undefined : "short" });
}

/** A range and a filter of the options, in words. @param {{since?: any, until?: any, where: string[]}} part */
export function described({ since, until, where }) {
  const end = (time) => (Number(time) > 0 ? moment(1000 * time) : /^\d/.test(time) ? moment(time) : time);
  const words = [since && `from ${end(since)}`, until && `until ${end(until)}`];
  return [...words, where.length && `with ${where.join(", ")}`].filter(Boolean).join(" ");
}
