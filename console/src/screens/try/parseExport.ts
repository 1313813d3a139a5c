/** Parses a Letterboxd export (its zip, or one of its CSV files) or an IMDb export. */

import { csvParseRows } from "d3-dsv";
import { unzipSync } from "fflate";

const MAX_FILE_BYTES = 20 << 20;
const NON_MOVIE_TYPES = /series|serie|episode|game|podcast/i;

export interface ExportedMovie {
  title: string;
  originalTitle: string;
  year: number | undefined;
  imdbId: string;
  stars: number | undefined;
  timeMs: number;
  isSaved: boolean;
}

export async function parseExport(file: File): Promise<ExportedMovie[]> {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is larger than 20 MiB.`);
  if (!/\.zip$/i.test(file.name)) return parseTable(file.name, await file.text());
  const members = unzipSync(new Uint8Array(await file.arrayBuffer()), {
    filter: ({ name, originalSize }) =>
      /^(ratings|watched|watchlist)\.csv$/.test(name) && originalSize <= MAX_FILE_BYTES,
  });
  if (!Object.keys(members).length) throw new Error(`${file.name} contains no ratings.csv.`);
  return Object.entries(members).flatMap(([name, bytes]) =>
    parseTable(name, new TextDecoder().decode(bytes)),
  );
}

function parseTable(fileName: string, text: string): ExportedMovie[] {
  // `csvParse` compiles code, which the Content-Security-Policy forbids.
  const [columns = [], ...records] = csvParseRows(text);
  const rows = records.map((cells) =>
    Object.fromEntries(columns.map((name, i) => [name, cells[i]])),
  );
  const isImdb = columns.includes("Const");
  if (!isImdb && !columns.includes("Letterboxd URI")) {
    throw new Error(
      `${fileName} is not a Letterboxd or IMDb export: it has no column “Letterboxd URI” or “Const”.`,
    );
  }
  const isWatchlist = isImdb ? columns.includes("Position") : /watchlist/i.test(fileName);
  return rows
    .filter((row) => (row.Const || row.Name) && !NON_MOVIE_TYPES.test(row["Title Type"] ?? ""))
    .map((row) => {
      const title = row.Title ?? row.Name ?? "";
      const rating = isImdb ? row["Your Rating"] : row.Rating;
      const stars = rating ? Number(rating) / (isImdb ? 2 : 1) : undefined;
      if (stars !== undefined && !(stars >= 0.5 && stars <= 5)) {
        throw new Error(`${fileName}: the rating “${rating}” of ${title} is not on its scale.`);
      }
      const date = row["Watched Date"] || row["Date Rated"] || row.Date || row.Created || "";
      return {
        title,
        originalTitle: row["Original Title"] ?? "",
        year: Number.parseInt(row.Year ?? "", 10) || undefined,
        imdbId: row.Const ?? "",
        stars,
        timeMs: Math.min(Date.parse(date) || Date.now(), Date.now()),
        isSaved: isWatchlist && stars === undefined,
      };
    });
}
