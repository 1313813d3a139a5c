import { Search } from "lucide-react";
import { useEffect, useEffectEvent, useState } from "react";

const DEBOUNCE_MS = 150;

interface SearchFieldProps {
  label: string;
  value: string;
  onChange: (value: string) => void;
}

/** A search input that reports its text once typing pauses. */
export function SearchField({ label, value, onChange }: SearchFieldProps) {
  const [text, setText] = useState(value);
  const reportText = useEffectEvent((text: string) => text !== value && onChange(text));
  // Follow an outside change, such as the back button's, but never overwrite typing.
  const [draftBase, setDraftBase] = useState({ value, reported: value });
  if (draftBase.value !== value) {
    setDraftBase({ value, reported: value });
    if (value !== draftBase.reported) setText(value);
  }
  useEffect(() => {
    const timer = setTimeout(() => {
      setDraftBase((base) => ({ ...base, reported: text }));
      reportText(text);
    }, DEBOUNCE_MS);
    return () => clearTimeout(timer);
  }, [text]);
  return (
    <label className="search">
      <Search aria-hidden size={18} />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        value={text}
        onChange={(event) => setText(event.target.value)}
        onKeyDown={(event) => event.key === "Enter" && event.preventDefault()}
      />
    </label>
  );
}
