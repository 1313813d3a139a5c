import { X } from "lucide-react";

interface ChipsProps {
  items: string[];
  getLabel?: (item: string) => string;
  onRemove?: (item: string) => void;
}

export function Chips({ items, getLabel = (item) => item, onRemove }: ChipsProps) {
  if (!items.length) return null;
  return (
    <ul className="chips">
      {items.map((item) => (
        <li key={item}>
          <span>{getLabel(item)}</span>
          {onRemove && (
            <button
              type="button"
              className="icon"
              aria-label={`Remove ${getLabel(item)}`}
              onClick={() => onRemove(item)}
            >
              <X aria-hidden size={14} />
            </button>
          )}
        </li>
      ))}
    </ul>
  );
}
