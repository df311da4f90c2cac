/** Numbers and times as people read them, in the browser's locale. */

const formatter = (options) => new Intl.NumberFormat(undefined, options).format;

export const whole = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 1 });

export const counted = (count, noun, format = whole) => `${format(count)} ${noun}${count === 1 ? "" : "s"}`;

export function real(value, digits = 5) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e13)) {
    return formatter({ notation: "scientific", maximumSignificantDigits: digits })(value).replace("E", "e");
  }
  return size >= 10 ** digits ? whole(value) : formatter({ maximumSignificantDigits: digits })(value + 0);
}

export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${real(count / 1000 ** power, 3)} ${["B", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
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
