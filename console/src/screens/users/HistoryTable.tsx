import { Action, type Feedback, Thumb } from "@proto/types_pb";
import { Link } from "react-router";
import { Pager } from "@/components/Pager";
import { Table } from "@/components/Table";
import { formatNumber, formatPercent, formatTime } from "@/format";
import { getMoviePath } from "@/movies/summary";
import { useMovieTitles } from "@/movies/useMovieTitles";
import { useSearchParam } from "@/useSearchParam";

const PAGE_SIZE = 25;
const ACTION_NAMES: Record<Action, string> = {
  [Action.UNSPECIFIED]: "Watched",
  [Action.CLICK]: "Clicked",
  [Action.SAVE]: "Saved",
  [Action.UNSAVE]: "Unsaved",
  [Action.DISMISS]: "Not interested",
  [Action.CLEAR_OPINION]: "Took back a rating",
};

export function HistoryTable({ feedback }: { feedback: Feedback[] }) {
  const [startText, setStartText] = useSearchParam("start");
  const start = Math.max(0, Math.min(Number(startText) || 0, feedback.length - 1));
  const page = feedback.slice(start, start + PAGE_SIZE);
  const end = start + page.length;
  const getTitle = useMovieTitles(page.map((entry) => entry.movieId));
  return (
    <>
      <Table label="History" columns={["Movie", "Feedback", "When"]}>
        {page.map((entry) => (
          <tr key={`${entry.action}/${entry.opinion.case}/${entry.movieId}`}>
            <td>
              <Link to={getMoviePath(entry.movieId)}>{getTitle(entry.movieId)}</Link>
            </td>
            <td className="nowrap">{describeFeedback(entry)}</td>
            <td className="nowrap">{formatTime(entry.eventTime)}</td>
          </tr>
        ))}
      </Table>
      <Pager
        label={`${formatNumber(start + 1)} to ${formatNumber(end)} of ${formatNumber(feedback.length)}`}
        onBack={start ? () => setStartText(String(Math.max(0, start - PAGE_SIZE))) : undefined}
        onNext={end < feedback.length ? () => setStartText(String(end)) : undefined}
      />
    </>
  );
}

function describeFeedback({ opinion, action, progress }: Feedback): string {
  if (opinion.case === "rating") return `Rated ${formatNumber(opinion.value, 2)}`;
  if (opinion.case === "thumb") return opinion.value === Thumb.UP ? "Thumb up" : "Thumb down";
  return progress === undefined ? ACTION_NAMES[action] : `Played ${formatPercent(progress)}`;
}
