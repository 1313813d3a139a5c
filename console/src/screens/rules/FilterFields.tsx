import { skipToken, useQuery } from "@connectrpc/connect-query";
import { RecommenderService } from "@proto/recommender_pb";
import type { Filter } from "@proto/types_pb";
import { Plus } from "lucide-react";
import { useState } from "react";
import { Chips } from "@/components/Chips";
import { YearField } from "@/components/Field";
import { ListField } from "@/components/ListField";
import { SearchField } from "@/components/SearchField";
import { QueryResult } from "@/components/States";
import { getTitle } from "@/movies/summary";
import { useMovieTitles } from "@/movies/useMovieTitles";

const LIST_FIELDS = [
  ["genres", "Any of these genres"],
  ["tags", "Any of these tags"],
  ["anyLabels", "Any of these labels"],
  ["labels", "All of these labels"],
  ["excludeGenres", "None of these genres"],
  ["excludeLabels", "None of these labels"],
  ["excludeMovieIds", "None of these movie ids"],
] as const;
const COMMON_FIELD_COUNT = 2;

interface FilterFieldsProps {
  filter: Filter;
  onChange: (edits: Partial<Filter>) => void;
}

export function FilterFields({ filter, onChange }: FilterFieldsProps) {
  const fields = LIST_FIELDS.map(([key, label]) => (
    <ListField
      key={key}
      label={label}
      values={filter[key]}
      onChange={(values) => onChange({ [key]: values })}
    />
  ));
  return (
    <fieldset className="stack">
      <legend>Which movies</legend>
      <MoviePicker movieIds={filter.movieIds} onChange={(movieIds) => onChange({ movieIds })} />
      <div className="columns narrow">{fields.slice(0, COMMON_FIELD_COUNT)}</div>
      <details>
        <summary>More conditions</summary>
        <div className="columns narrow">
          {fields.slice(COMMON_FIELD_COUNT)}
          <YearField
            label="From year"
            value={filter.minYear}
            onChange={(minYear) => onChange({ minYear })}
          />
          <YearField
            label="To year"
            value={filter.maxYear}
            onChange={(maxYear) => onChange({ maxYear })}
          />
        </div>
      </details>
    </fieldset>
  );
}

function MoviePicker(props: { movieIds: string[]; onChange: (movieIds: string[]) => void }) {
  const { movieIds, onChange } = props;
  const [query, setQuery] = useState("");
  const request = query.trim() ? { query, count: 5, includeHidden: true } : skipToken;
  const search = useQuery(RecommenderService.method.searchMovies, request);
  function addMovie(movieId: string): void {
    onChange([...new Set([...movieIds, movieId])]);
    setQuery("");
  }
  return (
    <>
      <SearchField label="Find a movie to add" value={query} onChange={setQuery} />
      {request !== skipToken && (
        <QueryResult query={search} placeholder={<p className="muted">Searching…</p>}>
          {({ movies }) => (
            <div className="actions">
              {!movies.length && <p className="muted">No movie matches.</p>}
              {movies.map((movie) => (
                <button
                  key={movie.movieId}
                  type="button"
                  className="wrap"
                  onClick={() => addMovie(movie.movieId)}
                >
                  <Plus aria-hidden size={16} />
                  {getTitle(movie)} {movie.year && `(${movie.year})`}
                </button>
              ))}
            </div>
          )}
        </QueryResult>
      )}
      <Chips
        items={movieIds}
        getLabel={useMovieTitles(movieIds)}
        onRemove={(movieId) => onChange(movieIds.filter((other) => other !== movieId))}
      />
    </>
  );
}

/** Returns the conditions in words, or "" if there are none. */
export function describeFilter(
  filter: Filter | undefined,
  getTitle: (id: string) => string,
): string {
  if (!filter) return "";
  const formatValues = (values: string[]) =>
    values.slice(0, 3).join(", ") + (values.length > 3 ? ` and ${values.length - 3} more` : "");
  const conditions = [
    formatValues(filter.movieIds.map(getTitle)),
    ...LIST_FIELDS.map(
      ([key, label]) => filter[key].length && `${label}: ${formatValues(filter[key])}`,
    ),
    filter.minYear && `From ${filter.minYear}`,
    filter.maxYear && `To ${filter.maxYear}`,
  ];
  return conditions.filter(Boolean).join(" · ");
}
