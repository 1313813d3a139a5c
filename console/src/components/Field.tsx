import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { type ComponentProps, useId } from "react";
import { fromInputTime, toInputTime } from "@/format";

type Labelled<Props> = Props & { label: string; hint?: string };

export function Field({ label, hint, ...props }: Labelled<ComponentProps<"input">>) {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <input id={id} aria-describedby={hint && `${id}-hint`} {...props} />
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

export function SelectField({ label, ...props }: Labelled<ComponentProps<"select">>) {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <select id={id} {...props} />
    </div>
  );
}

interface OptionalFieldProps<Value> {
  label: string;
  value: Value | undefined;
  onChange: (value: Value | undefined) => void;
}

// These two are uncontrolled, because a value that is partly typed parses as unset.

export function TimeField({ label, value, onChange }: OptionalFieldProps<Timestamp>) {
  return (
    <Field
      label={label}
      type="datetime-local"
      defaultValue={toInputTime(value)}
      onChange={({ target }) => onChange(fromInputTime(target.value))}
    />
  );
}

export function YearField({ label, value, onChange }: OptionalFieldProps<number>) {
  return (
    <Field
      label={label}
      type="number"
      min={1}
      max={9999}
      defaultValue={value}
      onChange={({ target }) =>
        onChange(target.value ? Math.trunc(target.valueAsNumber) : undefined)
      }
    />
  );
}
