// Formats numbers, times and text for display.

import { h } from "./dom.js";

const formats = [0, 1, 2].map((n) => new Intl.NumberFormat("en", { maximumFractionDigits: n }));

export const number = (value) => formats[value < 10 ? 1 : 0].format(value);
export const count = formats[0].format;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;
export const money = (value, decimals) =>
  value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
export const roughMoney = (value) => money(value, value > 0 && value < 1 ? 3 : 2);
export const bytes = (count) =>
  count < 1000 * 2 ** 20 ? `${formats[0].format(count / 2 ** 20)} MB` : `${formats[1].format(count / 2 ** 30)} GB`;

export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 9.95) return `${formats[1].format(Math.max(seconds, 0))}s`;
  const whole = Math.round(seconds);
  for (const [unit, size, smaller, part] of [["d", 86400, "h", 3600], ["h", 3600, "m", 60], ["m", 60, "s", 1]]) {
    const rest = Math.floor((whole % size) / part);
    if (whole >= size) return `${Math.floor(whole / size)}${unit}${rest ? ` ${rest}${smaller}` : ""}`;
  }
  return `${whole}s`;
}

export const machineTime = (seconds) =>
  seconds < 3600 ? duration(seconds) : `${number(seconds / 3600)}h`;

const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { month: "short", day: "numeric" };
const clock = (options) => {
  const format = new Intl.DateTimeFormat("en", options);
  return (at) => format.format(at * 1000);
};
export const minuteOf = clock(time);
export const secondOf = clock({ ...time, second: "2-digit" });
export const dayOf = clock(day);
export const zoneOf = (at) =>
  new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(at * 1000).find((part) => part.type === "timeZoneName").value;

// Escapes the characters that could hide or reorder text.
export const plain = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

// Renders one of hostler's messages, with `backticked` parts as code.
export const prose = (text) =>
  plain(text).split(/`([^`]*)`/).map((part, n) => (n % 2 ? h("code", null, part) : part));
