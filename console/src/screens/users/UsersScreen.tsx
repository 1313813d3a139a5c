import { useQuery } from "@connectrpc/connect-query";
import { type GenreLiking, RecommenderService } from "@proto/recommender_pb";
import { Trash2, UserRoundSearch } from "lucide-react";
import { feedbackClient } from "@/api/connection";
import { useScope } from "@/api/useAccess";
import { Bars } from "@/components/Bars";
import { ConfirmButton } from "@/components/ConfirmButton";
import { Screen } from "@/components/Screen";
import { Empty, QueryResult } from "@/components/States";
import { UserLookup } from "@/components/UserLookup";
import { formatNumber } from "@/format";
import { HomePage } from "@/movies/HomePage";
import { useSearchParam } from "@/useSearchParam";
import { HistoryTable } from "./HistoryTable";

const SHOWN_GENRE_COUNT = 12;

export function UsersScreen() {
  const [userId] = useSearchParam("user");
  return (
    <Screen title="Users" summary="See what someone sees, and why.">
      <UserLookup />
      {userId ? (
        <User key={userId} userId={userId} />
      ) : (
        <Empty icon={UserRoundSearch} title="Look up a user">
          Enter the id that your service sends as <code>user_id</code>.
        </Empty>
      )}
    </Screen>
  );
}

function User({ userId }: { userId: string }) {
  const [view, setView] = useSearchParam("view");
  const profile = useQuery(RecommenderService.method.getUserProfile, { userId });
  const canDelete = useScope("privacy");
  return (
    <QueryResult query={profile}>
      {({ feedback, genres, truncated }) => (
        <>
          <div className="heading">
            <div className="actions">
              <button type="button" aria-pressed={!view} onClick={() => setView("")}>
                Home page
              </button>
              <button type="button" aria-pressed={Boolean(view)} onClick={() => setView("history")}>
                History
              </button>
            </div>
            {canDelete && (
              <ConfirmButton
                icon={Trash2}
                label="Delete user"
                question={`Delete user ${userId}?`}
                onConfirm={() => feedbackClient.deleteUser({ userId })}
              >
                Their feedback and impressions are erased now, and left out of every later training.
                This cannot be undone.
              </ConfirmButton>
            )}
          </div>
          {!feedback.length && (
            <Empty icon={UserRoundSearch} title={`User ${userId} has no history`}>
              They see what a new visitor sees.
            </Empty>
          )}
          {!view && <HomePage userId={userId} />}
          {view && feedback.length > 0 && (
            <>
              {genres.length > 0 && <Genres genres={genres} />}
              <HistoryTable feedback={feedback} />
              {truncated && <p className="muted">Older entries are not shown.</p>}
            </>
          )}
        </>
      )}
    </QueryResult>
  );
}

function Genres({ genres }: { genres: GenreLiking[] }) {
  const bars = genres.slice(0, SHOWN_GENRE_COUNT).map(({ genre, liking, watched }) => ({
    label: genre,
    fraction: (liking + 1) / 2,
    text: `${formatNumber(watched)} watched`,
  }));
  return (
    <section className="panel stack">
      <h2>Genres, best liked first</h2>
      <Bars bars={bars} />
    </section>
  );
}
