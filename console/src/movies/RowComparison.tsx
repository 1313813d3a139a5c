import type { MessageInitShape } from "@bufbuild/protobuf";
import { useQuery } from "@connectrpc/connect-query";
import { RecommenderService, type RecommendRequestSchema } from "@proto/recommender_pb";
import type { Recommendation } from "@proto/types_pb";
import { keepPreviousData } from "@tanstack/react-query";
import { QueryResult } from "@/components/States";
import { MovieRow, RowPlaceholder } from "./MovieRow";
import { getRowOptions } from "./rows";

type Request = Omit<MessageInitShape<typeof RecommendRequestSchema>, "$typeName" | "$unknown">;

interface RowComparisonProps {
  titles: [string, string];
  requests: [Request, Request];
}

/** Two lists, with each change of position marked on the second. */
export function RowComparison({ titles, requests }: RowComparisonProps) {
  const [first, second] = [useList(requests[0]), useList(requests[1])];
  function describeMove(movie: Recommendation, index: number): string {
    const before = first.data?.recommendations.findIndex((m) => m.movieId === movie.movieId);
    if (before === undefined || before === index) return "";
    return before < 0 ? "New" : `${before > index ? "Up" : "Down"} ${Math.abs(before - index)}`;
  }
  return (
    <>
      <QueryResult query={first} placeholder={<RowPlaceholder />}>
        {(list) => <MovieRow title={titles[0]} movies={list.recommendations} />}
      </QueryResult>
      <QueryResult query={second} placeholder={<RowPlaceholder />}>
        {(list) => (
          <MovieRow title={titles[1]} movies={list.recommendations} getBadge={describeMove} />
        )}
      </QueryResult>
    </>
  );
}

function useList(request: Request) {
  return useQuery(
    RecommenderService.method.recommend,
    { ...getRowOptions(request.row), ...request },
    { placeholderData: keepPreviousData },
  );
}
