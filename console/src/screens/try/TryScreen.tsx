import { useQuery } from "@connectrpc/connect-query";
import { RecommenderService } from "@proto/recommender_pb";
import { Action } from "@proto/types_pb";
import { Bookmark, EyeOff, RotateCcw } from "lucide-react";
import { Chips } from "@/components/Chips";
import { ConfirmButton } from "@/components/ConfirmButton";
import { Screen } from "@/components/Screen";
import { SearchField } from "@/components/SearchField";
import { QueryResult } from "@/components/States";
import { formatNumber } from "@/format";
import { HomePage } from "@/movies/HomePage";
import { RowPlaceholder } from "@/movies/MovieRow";
import { SearchResults } from "@/movies/SearchResults";
import { getTitle, type MovieSummary } from "@/movies/summary";
import { useSearchParam } from "@/useSearchParam";
import { HistoryImport } from "./HistoryImport";
import { describeEntry, type HistoryEntry, toFeedback, useVisitorHistory } from "./history";
import { Stars } from "./Stars";

const SHOWN_ENTRY_COUNT = 8;

export function TryScreen() {
  const [search, setSearch] = useSearchParam("search");
  const { entries, addEntries, removeEntry, clearEntries } = useVisitorHistory();
  const model = useQuery(RecommenderService.method.getModel);
  const entryById = new Map(entries.map((entry) => [entry.movieId, entry]));

  function addEntry(movie: MovieSummary, fields: Pick<HistoryEntry, "stars" | "action">): void {
    addEntries([{ movieId: movie.movieId, title: getTitle(movie), timeMs: Date.now(), ...fields }]);
  }
  const renderStars = (movie: MovieSummary) => (
    <Stars
      title={getTitle(movie)}
      value={entryById.get(movie.movieId)?.stars}
      onRate={(stars) => addEntry(movie, { stars })}
    />
  );
  const renderActions = ({ movieId, ...movie }: MovieSummary) => (
    <div className="actions">
      {([Action.SAVE, Action.DISMISS] as const).map((action) => {
        const isSet = entryById.get(movieId)?.action === action;
        const Icon = action === Action.SAVE ? Bookmark : EyeOff;
        return (
          <button
            key={action}
            type="button"
            aria-pressed={isSet}
            onClick={() =>
              isSet ? removeEntry(movieId) : addEntry({ movieId, ...movie }, { action })
            }
          >
            <Icon aria-hidden size={16} />
            {action === Action.SAVE ? "Save" : "Not interested"}
          </button>
        );
      })}
    </div>
  );

  return (
    <Screen
      title="Try it"
      summary="Rate a few movies, and the page changes with each. Nothing is stored on the server."
    >
      <div className="toolbar">
        <SearchField
          label="Search for a movie that you love"
          value={search}
          onChange={(text) => setSearch(text, { replace: Boolean(search) })}
        />
        <HistoryImport onImport={addEntries} />
      </div>
      {entries.length > 0 && (
        <section className="actions" aria-label="Your history">
          <Chips
            items={entries.slice(0, SHOWN_ENTRY_COUNT).map((entry) => entry.movieId)}
            getLabel={(movieId) => describeEntry(entryById.get(movieId) as HistoryEntry)}
            onRemove={removeEntry}
          />
          {entries.length > SHOWN_ENTRY_COUNT && (
            <span className="muted">
              and {formatNumber(entries.length - SHOWN_ENTRY_COUNT)} more
            </span>
          )}
          <ConfirmButton
            icon={RotateCcw}
            label="Start over"
            question="Start over?"
            onConfirm={async () => clearEntries()}
          >
            This removes every rating from this tab.
          </ConfirmButton>
        </section>
      )}
      {search.trim() && <SearchResults query={search} count={6} renderCardControls={renderStars} />}
      <QueryResult query={model} placeholder={<RowPlaceholder />}>
        {({ scale }) => (
          <HomePage
            history={entries.map((entry) => toFeedback(entry, scale))}
            renderCardControls={renderStars}
            renderDialogControls={renderActions}
          />
        )}
      </QueryResult>
    </Screen>
  );
}
