// Numbers and paths as people read them. What is not known is a dash.

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds === 0) return "0";
  const [unit, scale] = timeUnit(seconds);
  return `${figure(seconds * scale)} ${unit}`;
}

export function timeUnit(seconds) {
  const size = Math.abs(seconds);
  return size >= 1 ? ["s", 1] : size >= 1e-3 ? ["ms", 1e3] : size >= 1e-6 ? ["µs", 1e6] : ["ns", 1e9];
}

export function bytes(count) {
  if (count == null) return "–";
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, count)) / 3));
  return power ? `${figure(count / 1000 ** power)} ${" kMGT"[power]}B` : `${count} B`;
}

export function billions(rate) {
  return rate == null ? "–" : (rate / 1e9).toFixed(rate < 1e11 ? 1 : 0);
}

export function percent(share, digits = 1) {
  return share == null ? "–" : `${(100 * share).toFixed(digits)}%`;
}

/** For a round value on an axis: "2.00 ms" becomes "2 ms". */
export function round(text) {
  return String(text).replace(/\.0+ |(\.\d)0 /, "$1 ");
}

export function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

/** A JSON value with as little punctuation as keeps it clear. */
export function plain(value, between = " ") {
  if (typeof value === "boolean") return value ? "on" : "off";
  if (value == null) return "none";
  if (typeof value !== "object") return String(value);
  const part = (item) => (item && typeof item === "object" ? `(${plain(item)})` : plain(item));
  const parts = Array.isArray(value)
    ? value.map(part)
    : Object.entries(value).map(([key, item]) => `${key}=${part(item)}`);
  return parts.join(between);
}

export function shortPath(path) {
  return path.split("/").slice(-2).join("/");
}

function figure(value) {
  return value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0);
}
