import type { Recommendation } from "@proto/types_pb";
import { formatList, formatPercent } from "@/format";
import { getTitle } from "./summary";

const RULE_PREFIX = "rule:";

/** Says in plain words why a movie is in its list, naming up to `maxCount` movies. */
export function describeReason(movie: Recommendation, maxCount: number): string {
  if (movie.source.startsWith(RULE_PREFIX))
    return `Rule: ${movie.source.slice(RULE_PREFIX.length)}`;
  if (movie.source === "exploration") return "Promising, and rarely shown";
  if (movie.progress !== undefined) return `${formatPercent(movie.progress)} watched`;
  const titles = movie.reasons.slice(0, maxCount).map(getTitle);
  return titles.length ? `Because of ${formatList(titles)}` : "";
}
