import { useQuery } from "@connectrpc/connect-query";
import { RecommenderService } from "@proto/recommender_pb";
import { keepPreviousData } from "@tanstack/react-query";
import { SearchX } from "lucide-react";
import { Empty, QueryResult } from "@/components/States";
import { MovieGrid, type MovieGridProps } from "./MovieGrid";
import { RowPlaceholder } from "./MovieRow";

interface SearchResultsProps extends Omit<MovieGridProps, "movies"> {
  query: string;
  count: number;
  includeHidden?: boolean;
}

export function SearchResults({ renderCardControls, ...request }: SearchResultsProps) {
  const search = useQuery(RecommenderService.method.searchMovies, request, {
    placeholderData: keepPreviousData,
  });
  return (
    <section className="stack" aria-label="Search results">
      <h2>Best matches</h2>
      <QueryResult query={search} placeholder={<RowPlaceholder />}>
        {({ movies }) =>
          movies.length ? (
            <MovieGrid movies={movies} renderCardControls={renderCardControls} />
          ) : (
            <Empty icon={SearchX} title={`No movie matches “${request.query}”`} />
          )
        }
      </QueryResult>
    </section>
  );
}
