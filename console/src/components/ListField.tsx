import { useId, useState } from "react";
import { Chips } from "./Chips";

interface ListFieldProps {
  label: string;
  values: string[];
  onChange: (values: string[]) => void;
}

/** Edits a list of strings. There is no separator, so a value may contain any character. */
export function ListField({ label, values, onChange }: ListFieldProps) {
  const [text, setText] = useState("");
  const id = useId();
  function addText(): void {
    if (text.trim()) onChange([...new Set([...values, text.trim()])]);
    setText("");
  }
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <input
        id={id}
        value={text}
        placeholder="Type, then press Enter"
        onChange={(event) => setText(event.target.value)}
        onBlur={addText}
        onKeyDown={(event) => {
          if (event.key !== "Enter") return;
          event.preventDefault();
          addText();
        }}
      />
      <Chips
        items={values}
        onRemove={(value) => onChange(values.filter((other) => other !== value))}
      />
    </div>
  );
}
