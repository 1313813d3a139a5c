import { useMutation, useQuery } from "@connectrpc/connect-query";
import { CatalogService } from "@proto/catalog_pb";
import { RecommenderService } from "@proto/recommender_pb";
import type { Movie } from "@proto/types_pb";
import { Eye, EyeOff, Film, Pencil } from "lucide-react";
import { useEffect, useState } from "react";
import { catalogClient } from "@/api/connection";
import { useScope } from "@/api/useAccess";
import { Chips } from "@/components/Chips";
import { ConfirmButton } from "@/components/ConfirmButton";
import { Facts } from "@/components/Facts";
import { Screen } from "@/components/Screen";
import { Empty, ErrorMessage, QueryResult } from "@/components/States";
import { formatTime } from "@/format";
import { MovieRow, RowPlaceholder } from "@/movies/MovieRow";
import { Poster } from "@/movies/Poster";
import { CARD_OPTIONS } from "@/movies/rows";
import { getStatus, getTitle } from "@/movies/summary";
import { MovieForm } from "./MovieForm";
import { Trend } from "./Trend";

export function MovieScreen({ movieId }: { movieId: string }) {
  const query = useQuery(CatalogService.method.getMovies, { movieIds: [movieId] });
  const canEdit = useScope("catalog");
  const movie = query.data?.movies[0];
  useEffect(() => void scrollTo(0, 0), []);
  return (
    <Screen
      title={movie ? getTitle(movie) : "Movie"}
      actions={movie && canEdit && <Actions movie={movie} />}
    >
      <QueryResult query={query}>
        {() =>
          movie ? (
            <>
              <div className="columns">
                <Details movie={movie} />
                <Trend movieId={movieId} />
              </div>
              <SimilarMovies movieId={movieId} />
            </>
          ) : (
            <Empty icon={Film} title={`There is no movie ${movieId}`} />
          )
        }
      </QueryResult>
    </Screen>
  );
}

function Actions({ movie }: { movie: Movie }) {
  const [isEditing, setEditing] = useState(false);
  const unhide = useMutation(CatalogService.method.setMoviesHidden);
  const movieIds = [movie.movieId];
  return (
    <>
      <ErrorMessage error={unhide.error} />
      <button type="button" onClick={() => setEditing(true)}>
        <Pencil aria-hidden size={16} />
        Edit
      </button>
      {movie.hidden ? (
        <button type="button" onClick={() => unhide.mutate({ movieIds, hidden: false })}>
          <Eye aria-hidden size={16} />
          Unhide
        </button>
      ) : (
        <ConfirmButton
          icon={EyeOff}
          label="Hide"
          question={`Hide ${getTitle(movie)}?`}
          onConfirm={() => catalogClient.setMoviesHidden({ movieIds, hidden: true })}
        >
          It leaves every list and search at once, for every user, until you unhide it.
        </ConfirmButton>
      )}
      {isEditing && <MovieForm movie={movie} onClose={() => setEditing(false)} />}
    </>
  );
}

function Details({ movie }: { movie: Movie }) {
  return (
    <div className="movie-details">
      <Poster movie={movie} />
      <div className="stack">
        <Chips items={movie.genres} />
        <Facts
          facts={{
            Status: getStatus(movie) || "Available",
            Id: movie.movieId,
            "Full title": movie.title !== getTitle(movie) && movie.title,
            Year: movie.year,
            "Available from": formatTime(movie.availableFrom),
            "Available until": formatTime(movie.availableUntil),
            Labels: movie.labels.join(", "),
            Tags: movie.tags.join(", "),
          }}
        />
        <Facts facts={movie.attributes} />
      </div>
    </div>
  );
}

function SimilarMovies({ movieId }: { movieId: string }) {
  const request = { movieId, ...CARD_OPTIONS };
  const query = useQuery(RecommenderService.method.findSimilarMovies, request);
  return (
    <QueryResult query={query} placeholder={<RowPlaceholder />}>
      {({ recommendations }) => <MovieRow title="More like this" movies={recommendations} />}
    </QueryResult>
  );
}
