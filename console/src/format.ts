/** Numbers and times as text, in the browser's locale. */

import { type Timestamp, timestampDate, timestampFromDate } from "@bufbuild/protobuf/wkt";

export function formatNumber(value: number | bigint, maximumFractionDigits = 0): string {
  return Number(value).toLocaleString(undefined, { maximumFractionDigits });
}

export function formatCount(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatPercent(fraction: number, maximumFractionDigits = 0): string {
  return fraction.toLocaleString(undefined, { style: "percent", maximumFractionDigits });
}

export function formatTime(time: Timestamp | undefined): string {
  const options = { dateStyle: "medium", timeStyle: "short" } as const;
  return time ? timestampDate(time).toLocaleString(undefined, options) : "";
}

export function formatList(items: string[]): string {
  return new Intl.ListFormat("en").format(items);
}

/** Returns the value of a `datetime-local` input. */
export function toInputTime(time: Timestamp | undefined): string {
  if (!time) return "";
  const date = timestampDate(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

export function fromInputTime(value: string): Timestamp | undefined {
  return value ? timestampFromDate(new Date(value)) : undefined;
}
