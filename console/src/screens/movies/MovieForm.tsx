import { create } from "@bufbuild/protobuf";
import { type Movie, MovieSchema } from "@proto/types_pb";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { catalogClient } from "@/api/connection";
import { Dialog } from "@/components/Dialog";
import { Field, TimeField, YearField } from "@/components/Field";
import { FormActions } from "@/components/FormActions";
import { ListField } from "@/components/ListField";
import { getTitle } from "@/movies/summary";

interface MovieFormProps {
  /** Unset to add a movie. */
  movie?: Movie;
  onClose: () => void;
  onSave?: (movieId: string) => void;
}

export function MovieForm({ movie, onClose, onSave }: MovieFormProps) {
  const [edits, setEdits] = useState<Partial<Movie>>({});
  const draft = { ...(movie ?? create(MovieSchema)), ...edits };
  const save = useMutation({
    mutationFn: () => (movie ? updateMovie(draft, edits) : addMovie(draft)),
    onSuccess: () => {
      onClose();
      onSave?.(draft.movieId);
    },
  });
  function editField<Key extends keyof Movie>(key: Key) {
    return (value: Movie[Key]) => setEdits((current) => ({ ...current, [key]: value }));
  }
  function editPosterUrl(url: string): void {
    const { poster_url: _, ...others } = draft.attributes;
    editField("attributes")(url ? { ...others, poster_url: url } : others);
  }
  return (
    <Dialog title={movie ? `Edit ${getTitle(movie)}` : "Add a movie"} onClose={onClose}>
      <form
        className="stack"
        onSubmit={(event) => {
          event.preventDefault();
          save.mutate();
        }}
      >
        <div className="columns narrow">
          <Field
            label="Id"
            required
            readOnly={Boolean(movie)}
            value={draft.movieId}
            onChange={({ target }) => editField("movieId")(target.value)}
          />
          <YearField label="Year" value={draft.year} onChange={editField("year")} />
        </div>
        <Field
          label="Title"
          value={draft.title}
          onChange={({ target }) => editField("title")(target.value)}
        />
        <ListField label="Genres" values={draft.genres} onChange={editField("genres")} />
        <ListField
          label="Tags: cast, director, keywords"
          values={draft.tags}
          onChange={editField("tags")}
        />
        <ListField
          label="Labels: region, age rating, plan"
          values={draft.labels}
          onChange={editField("labels")}
        />
        <Field
          label="Poster URL"
          inputMode="url"
          value={draft.attributes.poster_url ?? ""}
          onChange={({ target }) => editPosterUrl(target.value)}
        />
        <div className="columns narrow">
          <TimeField
            label="Available from"
            value={draft.availableFrom}
            onChange={editField("availableFrom")}
          />
          <TimeField
            label="Available until"
            value={draft.availableUntil}
            onChange={editField("availableUntil")}
          />
        </div>
        <FormActions save={save} onCancel={onClose} />
      </form>
    </Dialog>
  );
}

async function addMovie(movie: Movie): Promise<void> {
  const [existing] = (await catalogClient.getMovies({ movieIds: [movie.movieId] })).movies;
  if (existing) throw new Error(`The id ${movie.movieId} belongs to ${getTitle(existing)}.`);
  await catalogClient.upsertMovies({ movies: [movie] });
}

/** Writes only the edited fields, so that another editor's changes to the rest are kept. */
async function updateMovie(movie: Movie, edits: Partial<Movie>): Promise<void> {
  const paths = MovieSchema.fields.filter((f) => f.localName in edits).map((field) => field.name);
  if (paths.length) await catalogClient.upsertMovies({ movies: [movie], updateMask: { paths } });
}
