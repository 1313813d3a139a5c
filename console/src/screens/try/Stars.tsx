import { Star } from "lucide-react";
import { formatCount } from "@/format";

interface StarsProps {
  title: string;
  value: number | undefined;
  onRate: (stars: number) => void;
}

/** Buttons, not radio inputs: arrow keys would rate the movie at every step. */
export function Stars({ title, value = 0, onRate }: StarsProps) {
  return (
    <fieldset className="stars" aria-label={`Rate ${title}`}>
      {[1, 2, 3, 4, 5].map((stars) => (
        <button
          key={stars}
          type="button"
          className={stars <= value ? "icon filled" : "icon"}
          aria-label={formatCount(stars, "star")}
          aria-pressed={stars === value}
          onClick={() => onRate(stars)}
        >
          <Star aria-hidden size={16} />
        </button>
      ))}
    </fieldset>
  );
}
