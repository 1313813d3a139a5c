import { skipToken, useQuery } from "@connectrpc/connect-query";
import { RecommenderService } from "@proto/recommender_pb";
import { type Feedback, Row } from "@proto/types_pb";
import { keepPreviousData } from "@tanstack/react-query";
import { Clapperboard } from "lucide-react";
import { Empty, QueryResult } from "@/components/States";
import { type MovieControls, MovieRow, RowPlaceholder } from "./MovieRow";
import { getRowOptions, ROW_NAMES } from "./rows";
import { getTitle } from "./summary";

// With `distinct`, an earlier row keeps a movie, so the user's own lists come first.
const ROWS = [
  Row.CONTINUE_WATCHING,
  Row.SAVED,
  Row.UNSPECIFIED,
  Row.BECAUSE_YOU_WATCHED,
  Row.TRENDING,
  Row.BECAUSE_YOU_WATCHED,
  Row.NEW,
  Row.WATCH_AGAIN,
  Row.POPULAR,
].map((row, position) => ({ row, position }));

interface HomePageProps extends MovieControls {
  userId?: string;
  history?: Feedback[];
}

/** A whole home page, from one BatchRecommend. */
export function HomePage({ userId, history, ...controls }: HomePageProps) {
  const model = useQuery(RecommenderService.method.getModel);
  const supportedRows = ROWS.filter(({ row }) => model.data?.rows.includes(row));
  const requests = supportedRows.map(({ row }) => ({ ...getRowOptions(row), userId, history }));
  const query = useQuery(
    RecommenderService.method.batchRecommend,
    model.data ? { requests, distinct: true } : skipToken,
    { placeholderData: keepPreviousData },
  );
  return (
    <QueryResult
      query={model.error ? { ...model, data: undefined } : query}
      placeholder={<RowPlaceholder />}
    >
      {({ results }) => {
        const rows = supportedRows.flatMap(({ row, position }, index) => {
          const outcome = results[index]?.outcome;
          if (outcome?.case === "error") {
            return (
              <p key={position} className="muted">
                {ROW_NAMES[row]}: {outcome.value.message}
              </p>
            );
          }
          if (!outcome?.value?.recommendations.length) return [];
          const { anchorMovie, recommendations } = outcome.value;
          const title = anchorMovie ? `${ROW_NAMES[row]} ${getTitle(anchorMovie)}` : ROW_NAMES[row];
          return <MovieRow key={position} title={title} movies={recommendations} {...controls} />;
        });
        return rows.length ? rows : <Empty icon={Clapperboard} title="No movies to recommend" />;
      }}
    </QueryResult>
  );
}
