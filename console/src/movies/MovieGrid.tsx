import type { Movie } from "@proto/types_pb";
import { useNavigate } from "react-router";
import { MovieCard } from "./MovieCard";
import type { MovieControls } from "./MovieRow";
import { getMoviePath, getStatus } from "./summary";

export type MovieGridProps = { movies: Movie[] } & Pick<MovieControls, "renderCardControls">;

/** Cards that wrap. A card opens the movie's screen. */
export function MovieGrid({ movies, renderCardControls }: MovieGridProps) {
  const navigate = useNavigate();
  return (
    <ol className="grid">
      {movies.map((movie) => (
        <MovieCard
          key={movie.movieId}
          movie={movie}
          badge={getStatus(movie)}
          onSelect={() => navigate(getMoviePath(movie.movieId))}
        >
          {renderCardControls?.(movie)}
        </MovieCard>
      ))}
    </ol>
  );
}
