import { timestampMs } from "@bufbuild/protobuf/wkt";
import type { Movie } from "@proto/types_pb";

/** What a card shows. Both `Movie` and `Recommendation` have these fields. */
export type MovieSummary = Pick<Movie, "movieId" | "title" | "year" | "genres" | "attributes">;

/** Returns the title as it is spoken: "The Matrix" for "Matrix, The (1999)". */
export function getTitle(movie: Pick<Movie, "movieId" | "title">): string {
  const title = movie.title
    .replace(/(?<=\S)(?<! or)(?: \([^()]+\))+$/, "") // The year and alternative titles.
    .replace(/^(.+), (The|An?)$/, "$2 $1");
  return title || movie.movieId;
}

export function getSubtitle(movie: MovieSummary): string {
  return [movie.year, movie.genres.slice(0, 2).join(", ")].filter(Boolean).join(" · ");
}

export function getMoviePath(movieId: string): string {
  return `/movies?${new URLSearchParams({ movie: movieId })}`;
}

/** Returns why a movie is in no list at present, or "". */
export function getStatus({ hidden, availableFrom, availableUntil }: Movie): string {
  if (hidden) return "Hidden";
  if (availableFrom && timestampMs(availableFrom) > Date.now()) return "Coming soon";
  return availableUntil && timestampMs(availableUntil) <= Date.now() ? "Expired" : "";
}
