import { skipToken, useQuery } from "@connectrpc/connect-query";
import { CatalogService } from "@proto/catalog_pb";
import { keepPreviousData } from "@tanstack/react-query";
import { getTitle } from "./summary";

/** Returns a function from a movie's id to its title, or to the id until the title is known. */
export function useMovieTitles(movieIds: string[]): (movieId: string) => string {
  const { data } = useQuery(
    CatalogService.method.getMovies,
    movieIds.length ? { movieIds } : skipToken,
    { placeholderData: keepPreviousData },
  );
  const titleById = new Map(data?.movies.map((movie) => [movie.movieId, getTitle(movie)]));
  return (movieId) => titleById.get(movieId) || movieId;
}
