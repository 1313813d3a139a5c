import { Row } from "@proto/types_pb";

export const ROW_NAMES: Record<Row, string> = {
  [Row.UNSPECIFIED]: "Top picks",
  [Row.TRENDING]: "Trending now",
  [Row.POPULAR]: "All-time favorites",
  [Row.BECAUSE_YOU_WATCHED]: "Because you watched",
  [Row.NEW]: "New arrivals",
  [Row.CONTINUE_WATCHING]: "Continue watching",
  [Row.WATCH_AGAIN]: "Watch again",
  [Row.SAVED]: "Saved for later",
};

export const ALL_ROWS: Row[] = Object.keys(ROW_NAMES).map(Number);

export const CARD_OPTIONS = { count: 16, withAttributes: true };

// In the other rows, the row's title is the reason.
const EXPLAINED_ROWS = [Row.UNSPECIFIED, Row.NEW];

/** Returns the fields of a RecommendRequest for a row of cards. */
export function getRowOptions(row: Row = Row.UNSPECIFIED) {
  return { ...CARD_OPTIONS, row, explain: EXPLAINED_ROWS.includes(row) };
}
