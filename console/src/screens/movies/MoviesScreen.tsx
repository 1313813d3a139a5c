import { useQuery } from "@connectrpc/connect-query";
import { CatalogService } from "@proto/catalog_pb";
import { Film, Plus } from "lucide-react";
import { useState } from "react";
import { useScope } from "@/api/useAccess";
import { Pager } from "@/components/Pager";
import { Screen } from "@/components/Screen";
import { SearchField } from "@/components/SearchField";
import { Empty, QueryResult } from "@/components/States";
import { formatCount } from "@/format";
import { MovieGrid } from "@/movies/MovieGrid";
import { RowPlaceholder } from "@/movies/MovieRow";
import { SearchResults } from "@/movies/SearchResults";
import { useSearchParam } from "@/useSearchParam";
import { MovieForm } from "./MovieForm";
import { MovieScreen } from "./MovieScreen";

const PAGE_SIZE = 42;

export function MoviesScreen() {
  const [movieId, setMovieId] = useSearchParam("movie");
  const [search, setSearch] = useSearchParam("search");
  const [isAdding, setAdding] = useState(false);
  const canEdit = useScope("catalog");
  if (movieId) return <MovieScreen key={movieId} movieId={movieId} />;
  const addButton = (
    <button type="button" className="primary" onClick={() => setAdding(true)}>
      <Plus aria-hidden size={16} />
      Add a movie
    </button>
  );
  return (
    <Screen
      title="Movies"
      summary="The catalog that is being served."
      actions={canEdit && addButton}
    >
      <SearchField
        label="Search by title, person or tag"
        value={search}
        onChange={(text) => setSearch(text, { replace: Boolean(search) })}
      />
      {search.trim() ? (
        <SearchResults query={search} count={PAGE_SIZE} includeHidden={canEdit} />
      ) : canEdit ? (
        <CatalogPage />
      ) : (
        <Empty icon={Film} title="Search for a movie" />
      )}
      {isAdding && <MovieForm onClose={() => setAdding(false)} onSave={setMovieId} />}
    </Screen>
  );
}

function CatalogPage() {
  const [pageToken, setPageToken] = useSearchParam("page");
  const query = useQuery(CatalogService.method.listMovies, { pageSize: PAGE_SIZE, pageToken });
  function openPage(token: string): void {
    setPageToken(token);
    scrollTo(0, 0);
  }
  return (
    <QueryResult query={query} placeholder={<RowPlaceholder />}>
      {({ movies, nextPageToken, totalSize }) => (
        <>
          {movies.length ? <MovieGrid movies={movies} /> : <Empty icon={Film} title="No movies" />}
          <Pager
            label={formatCount(totalSize, "movie")}
            backLabel="First page"
            onBack={pageToken ? () => openPage("") : undefined}
            onNext={nextPageToken ? () => openPage(nextPageToken) : undefined}
          />
        </>
      )}
    </QueryResult>
  );
}
