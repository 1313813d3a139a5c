/** The visitor's history. It stays in this tab, and is sent with each request. */

import { create } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import type { RatingScale } from "@proto/recommender_pb";
import { Action, type Feedback, FeedbackSchema, Thumb } from "@proto/types_pb";
import { useSessionState } from "@/useSessionState";

/** Every row's request repeats the history, and a batch may be 1 MiB. */
export const MAX_ENTRIES = 2_500;

export interface HistoryEntry {
  movieId: string;
  title: string;
  timeMs: number;
  /** From 0.5 to 5. */
  stars?: number | undefined;
  action?: Action;
}

export function useVisitorHistory() {
  const [entries, setEntries] = useSessionState<HistoryEntry[]>("history", []);
  function saveEntries(next: HistoryEntry[]): void {
    const oldestFirst = next.toSorted((a, b) => a.timeMs - b.timeMs);
    const latestByMovie = new Map(oldestFirst.map((entry) => [entry.movieId, entry]));
    const kept = [...latestByMovie.values()].sort((a, b) => b.timeMs - a.timeMs);
    kept.length = Math.min(kept.length, MAX_ENTRIES);
    setEntries(kept);
  }
  return {
    /** Latest first, one for each movie. */
    entries,
    addEntries: (added: HistoryEntry[]) => saveEntries([...entries, ...added]),
    removeEntry: (movieId: string) => saveEntries(entries.filter((e) => e.movieId !== movieId)),
    clearEntries: () => saveEntries([]),
  };
}

export function describeEntry({ title, stars, action }: HistoryEntry): string {
  if (action) return `${title} · ${action === Action.SAVE ? "saved" : "not interested"}`;
  return stars ? `${title} · ${stars}★` : title;
}

export function toFeedback(entry: HistoryEntry, scale: RatingScale | undefined): Feedback {
  const { movieId, action, stars, timeMs } = entry;
  const opinion = stars === undefined ? undefined : toOpinion(stars, scale);
  return create(FeedbackSchema, { movieId, action, opinion, eventTime: timestampFromMs(timeMs) });
}

function toOpinion(stars: number, scale: RatingScale | undefined): Feedback["opinion"] {
  if (!scale) {
    if (stars > 2.5 && stars < 4) return { case: undefined };
    return { case: "thumb", value: stars >= 4 ? Thumb.UP : Thumb.DOWN };
  }
  const { low, high } = scale;
  // Proportional where that fits, so that 4 stars are 4 of 5 or 8 of 10.
  const isProportional = low >= 0 && low <= high / 5;
  const rating = isProportional ? (stars / 5) * high : low + ((stars - 1) / 4) * (high - low);
  return { case: "rating", value: Math.min(high, Math.max(low, rating)) };
}
