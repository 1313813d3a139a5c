import type { ReactNode } from "react";
import { Poster } from "./Poster";
import { getSubtitle, getTitle, type MovieSummary } from "./summary";

interface MovieCardProps {
  movie: MovieSummary & { progress?: number | undefined };
  note?: string;
  badge?: string;
  onSelect: () => void;
  /** Controls below the card. */
  children?: ReactNode;
}

export function MovieCard({ movie, note, badge, onSelect, children }: MovieCardProps) {
  return (
    <li className="card">
      <button type="button" className="plain" onClick={onSelect}>
        <Poster movie={movie} />
        {movie.progress !== undefined && <progress value={movie.progress} aria-hidden />}
        <span className="card-title">{getTitle(movie)}</span>
        <span className="card-subtitle">{getSubtitle(movie)}</span>
        {badge && <span className="badge">{badge}</span>}
      </button>
      {children}
      {note && <span className="card-note">{note}</span>}
    </li>
  );
}
