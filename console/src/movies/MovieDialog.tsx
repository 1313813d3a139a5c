import type { Recommendation } from "@proto/types_pb";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { Chips } from "@/components/Chips";
import { Dialog } from "@/components/Dialog";
import { Facts } from "@/components/Facts";
import { formatNumber } from "@/format";
import { Poster } from "./Poster";
import { describeReason } from "./reasons";
import { getMoviePath, getTitle } from "./summary";

interface MovieDialogProps {
  movie: Recommendation;
  onClose: () => void;
  children?: ReactNode;
}

export function MovieDialog({ movie, onClose, children }: MovieDialogProps) {
  const { predictedRating: rating, ratingStddev: stddev } = movie;
  const spread = stddev === undefined ? "" : ` ± ${formatNumber(stddev, 1)}`;
  return (
    <Dialog title={getTitle(movie)} onClose={onClose}>
      <div className="movie-details">
        <Poster movie={movie} />
        <div className="stack">
          <Chips items={movie.genres} />
          <p>{describeReason(movie, 3)}</p>
          <Facts
            facts={{
              Year: movie.year,
              "Predicted rating": rating !== undefined && formatNumber(rating, 1) + spread,
            }}
          />
          {children}
          <Link to={getMoviePath(movie.movieId)} onClick={onClose}>
            Open in Movies
          </Link>
        </div>
      </div>
    </Dialog>
  );
}
