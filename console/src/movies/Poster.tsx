import {
  Aperture,
  Clapperboard,
  Compass,
  Drama,
  Fingerprint,
  Flame,
  Ghost,
  Heart,
  Laugh,
  type LucideIcon,
  Music,
  Orbit,
  Palette,
  Sparkles,
  Sun,
  Swords,
  VenetianMask,
} from "lucide-react";
import { type CSSProperties, useState } from "react";
import { getTitle, type MovieSummary } from "./summary";

// A movie takes one of its first three matches, so the more specific genres come first.
const GENRE_STYLES: [RegExp, LucideIcon, hue: number][] = [
  [/anim/i, Palette, 190],
  [/docu/i, Aperture, 160],
  [/horror/i, Ghost, 15],
  [/sci/i, Orbit, 255],
  [/western/i, Sun, 55],
  [/war/i, Swords, 120],
  [/music/i, Music, 320],
  [/fantas/i, Sparkles, 295],
  [/crime|noir/i, Fingerprint, 235],
  [/thrill|myster/i, VenetianMask, 275],
  [/roman/i, Heart, 355],
  [/action/i, Flame, 35],
  [/advent/i, Compass, 150],
  [/comed/i, Laugh, 70],
  [/drama/i, Drama, 215],
];

function hashText(text: string): number {
  return (
    [...text].reduce((hash, char) => Math.imul(hash ^ char.charCodeAt(0), 0x9e3779b1), 7) >>> 8
  );
}

/** The movie's `poster_url`, or else a design generated from its genres and id. */
export function Poster({ movie }: { movie: MovieSummary }) {
  const [failedUrl, setFailedUrl] = useState("");
  const url = movie.attributes.poster_url ?? "";
  const hash = hashText(movie.movieId);
  const matches = GENRE_STYLES.filter(([pattern]) => movie.genres.some((g) => pattern.test(g)));
  const [, Icon = Clapperboard, hue = hash % 360] =
    matches[hash % Math.min(matches.length, 3)] ?? [];
  const style = { "--hue": hue + (hash % 53) - 26, "--tilt": `${(hash % 37) - 18}deg` };
  return (
    <span className="poster" style={style as CSSProperties} aria-hidden>
      <Icon strokeWidth={1} />
      <span dir="auto">{getTitle(movie)}</span>
      {/^https?:\/\//i.test(url) && url !== failedUrl && (
        <img src={url} alt="" loading="lazy" onError={() => setFailedUrl(url)} />
      )}
    </span>
  );
}
