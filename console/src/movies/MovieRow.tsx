import type { Recommendation } from "@proto/types_pb";
import { ChevronLeft, ChevronRight } from "lucide-react";
import { type ReactNode, useRef, useState } from "react";
import { MovieCard } from "./MovieCard";
import { MovieDialog } from "./MovieDialog";
import { describeReason } from "./reasons";
import type { MovieSummary } from "./summary";

export interface MovieControls {
  /** Controls on each card. */
  renderCardControls?: (movie: MovieSummary) => ReactNode;
  /** Further controls in a movie's dialog. */
  renderDialogControls?: (movie: MovieSummary) => ReactNode;
}

interface MovieRowProps extends MovieControls {
  title: string;
  movies: Recommendation[];
  getBadge?: (movie: Recommendation, index: number) => string;
}

/** A titled, scrolling row of cards. A card opens the movie's details. */
export function MovieRow({ title, movies, getBadge, ...controls }: MovieRowProps) {
  const list = useRef<HTMLOListElement>(null);
  const [selected, setSelected] = useState<Recommendation>();
  function scrollPage(direction: 1 | -1): void {
    list.current?.scrollBy({ left: direction * list.current.clientWidth * 0.8 });
  }
  return (
    <section className="row" aria-label={title}>
      <div className="heading">
        <h2>{title}</h2>
        <div className="actions scrollers">
          {([-1, 1] as const).map((direction) => (
            <button
              key={direction}
              type="button"
              className="icon"
              aria-label={direction < 0 ? "Scroll back" : "Scroll forward"}
              onClick={() => scrollPage(direction)}
            >
              {direction < 0 ? <ChevronLeft aria-hidden /> : <ChevronRight aria-hidden />}
            </button>
          ))}
        </div>
      </div>
      {!movies.length && <p className="muted">No movies.</p>}
      <ol ref={list}>
        {movies.map((movie, index) => (
          <MovieCard
            key={movie.movieId}
            movie={movie}
            note={describeReason(movie, 1)}
            badge={getBadge?.(movie, index)}
            onSelect={() => setSelected(movie)}
          >
            {controls.renderCardControls?.(movie)}
          </MovieCard>
        ))}
      </ol>
      {selected && (
        <MovieDialog movie={selected} onClose={() => setSelected(undefined)}>
          {controls.renderCardControls?.(selected)}
          {controls.renderDialogControls?.(selected)}
        </MovieDialog>
      )}
    </section>
  );
}

export function RowPlaceholder() {
  return (
    <div className="row placeholder" role="status">
      <span className="visually-hidden">Loading</span>
    </div>
  );
}
