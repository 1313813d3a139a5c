import type { Row } from "@proto/types_pb";
import { SelectField } from "@/components/Field";
import { ALL_ROWS, ROW_NAMES } from "./rows";

export function RowSelect({ value, onChange }: { value: Row; onChange: (row: Row) => void }) {
  return (
    <SelectField
      label="Row"
      value={value}
      onChange={(event) => onChange(Number(event.target.value))}
    >
      {ALL_ROWS.map((row) => (
        <option key={row} value={row}>
          {ROW_NAMES[row]}
        </option>
      ))}
    </SelectField>
  );
}
