import { Action } from "@proto/types_pb";
import { useMutation } from "@tanstack/react-query";
import { Upload } from "lucide-react";
import { useEffect, useRef } from "react";
import { catalogClient } from "@/api/connection";
import { ErrorMessage } from "@/components/States";
import { formatCount, formatNumber } from "@/format";
import { getTitle } from "@/movies/summary";
import { type HistoryEntry, MAX_ENTRIES } from "./history";
import { parseExport } from "./parseExport";

const ENTRIES_PER_CALL = 500;

/** Imports an export that is chosen, or dropped anywhere on the page. */
export function HistoryImport({ onImport }: { onImport: (entries: HistoryEntry[]) => void }) {
  const input = useRef<HTMLInputElement>(null);
  const { mutate, isPending, error, data } = useMutation({
    mutationFn: matchExport,
    onSuccess: ({ entries }) => onImport(entries),
  });
  useEffect(() => {
    function handleDrag(event: DragEvent): void {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      const file = event.dataTransfer.files[0];
      if (event.type === "drop" && file) mutate(file);
    }
    const controller = new AbortController();
    addEventListener("dragover", handleDrag, controller);
    addEventListener("drop", handleDrag, controller);
    return () => controller.abort();
  }, [mutate]);
  return (
    <>
      <button type="button" disabled={isPending} onClick={() => input.current?.click()}>
        <Upload aria-hidden size={16} />
        {isPending ? "Importing…" : "Import from Letterboxd or IMDb"}
      </button>
      <input
        ref={input}
        type="file"
        accept=".csv,.zip"
        hidden
        onChange={({ target }) => {
          if (target.files?.[0]) mutate(target.files[0]);
          target.value = ""; // So that the same file can be chosen again.
        }}
      />
      {(error || data) && (
        <div className="full-width" role="status">
          <ErrorMessage error={error} />
          {data && <Outcome matchedCount={data.entries.length} unmatched={data.unmatched} />}
        </div>
      )}
    </>
  );
}

function Outcome({ matchedCount, unmatched }: { matchedCount: number; unmatched: string[] }) {
  return (
    <>
      <p>
        Imported {formatCount(matchedCount, "movie")}.
        {matchedCount > MAX_ENTRIES && ` The latest ${formatNumber(MAX_ENTRIES)} are used.`}
      </p>
      {unmatched.length > 0 && (
        <details className="muted">
          <summary>{formatNumber(unmatched.length)} not found in the catalog</summary>
          {unmatched.join(" · ")}
        </details>
      )}
    </>
  );
}

async function matchExport(file: File) {
  const rows = await parseExport(file);
  const entryById = new Map<string, HistoryEntry>();
  const unmatched = new Set<string>();
  // Of a movie's rows the last wins, so the ratings go last, and of those the latest.
  const getRank = (row: (typeof rows)[number]) => (row.stars ? 2 : row.isSaved ? 0 : 1);
  rows.sort((a, b) => getRank(a) - getRank(b) || a.timeMs - b.timeMs);
  for (let start = 0; start < rows.length; start += ENTRIES_PER_CALL) {
    const batch = rows.slice(start, start + ENTRIES_PER_CALL);
    const { matches } = await catalogClient.matchMovies({ entries: batch });
    for (const [index, { title, imdbId, stars, timeMs, isSaved }] of batch.entries()) {
      const movie = matches[index]?.movie;
      if (!movie) {
        unmatched.add(title || imdbId);
        continue;
      }
      const { movieId } = movie;
      const action = isSaved ? Action.SAVE : Action.UNSPECIFIED;
      entryById.set(movieId, { movieId, title: getTitle(movie), stars, timeMs, action });
    }
  }
  return { entries: [...entryById.values()], unmatched: [...unmatched] };
}
