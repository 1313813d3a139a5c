import { create, fromJson, type JsonValue, toJson } from "@bufbuild/protobuf";
import { FilterSchema, Row, type Rule, RuleSchema } from "@proto/types_pb";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { catalogClient } from "@/api/connection";
import { Field, SelectField, TimeField } from "@/components/Field";
import { FormActions } from "@/components/FormActions";
import { ALL_ROWS, ROW_NAMES } from "@/movies/rows";
import { useSessionState } from "@/useSessionState";
import { FilterFields } from "./FilterFields";
import { RulePreview } from "./RulePreview";

const EFFECTS = {
  pin: { case: "pinPosition", value: 1 },
  boost: { case: "boost", value: 3 },
  bury: { case: "boost", value: 0.1 },
} as const;
type EffectName = keyof typeof EFFECTS;

interface RuleEditorProps {
  rules: Rule[];
  /** The rule to edit. Any other name starts a new rule. */
  name: string;
  onClose: () => void;
}

export function RuleEditor({ rules, name, onClose }: RuleEditorProps) {
  const [saved] = useState(rules.find((rule) => rule.name === name));
  const [draft, setDraft] = useSessionState<JsonValue>(`rule.${name}`, null);
  const rule = draft
    ? fromJson(RuleSchema, draft)
    : (saved ?? create(RuleSchema, { name, effect: EFFECTS.pin, rows: [Row.UNSPECIFIED] }));
  const editRule = (edits: Partial<Rule>) => setDraft(toJson(RuleSchema, { ...rule, ...edits }));
  function closeEditor(): void {
    setDraft(null);
    onClose();
  }
  const filter = rule.filter ?? create(FilterSchema);
  const save = useMutation({
    mutationFn: async () => {
      if (!saved && rules.some((other) => other.name === rule.name)) {
        throw new Error(`A rule named ${rule.name} exists already.`);
      }
      await catalogClient.upsertRules({ rules: [rule] });
    },
    onSuccess: closeEditor,
  });
  return (
    <div className="editor">
      <form
        className="panel stack"
        aria-label="Rule"
        onSubmit={(event) => {
          event.preventDefault();
          save.mutate();
        }}
      >
        <Field
          label="Name"
          required
          readOnly={Boolean(saved)}
          value={rule.name}
          onChange={({ target }) => editRule({ name: target.value })}
        />
        <EffectFields effect={rule.effect} onChange={(effect) => editRule({ effect })} />
        <FilterFields
          filter={filter}
          onChange={(edits) => editRule({ filter: { ...filter, ...edits } })}
        />
        <RowFields rows={rule.rows} onChange={(rows) => editRule({ rows })} />
        <div className="columns narrow">
          <TimeField
            label="Starts"
            value={rule.startTime}
            onChange={(startTime) => editRule({ startTime })}
          />
          <TimeField
            label="Ends"
            value={rule.endTime}
            onChange={(endTime) => editRule({ endTime })}
          />
        </div>
        <FormActions save={save} onCancel={closeEditor} />
      </form>
      <RulePreview rule={rule} savedName={saved?.name} />
    </div>
  );
}

function EffectFields(props: {
  effect: Rule["effect"];
  onChange: (effect: Rule["effect"]) => void;
}) {
  const { effect, onChange } = props;
  const [name, setName] = useState<EffectName>(
    effect.case !== "boost" ? "pin" : effect.value < 1 ? "bury" : "boost",
  );
  const isPin = name === "pin";
  return (
    <div className="columns narrow">
      <SelectField
        label="Effect"
        value={name}
        onChange={({ target }) => {
          setName(target.value as EffectName);
          onChange(EFFECTS[target.value as EffectName]);
        }}
      >
        <option value="pin">Pin</option>
        <option value="boost">Boost</option>
        <option value="bury">Bury</option>
      </SelectField>
      <Field
        key={name}
        label={isPin ? "At position" : "Multiply the odds by"}
        type="number"
        required
        min={name === "bury" ? 0 : 1}
        max={name === "bury" ? 1 : undefined}
        step={isPin ? 1 : "any"}
        defaultValue={Number(effect.value?.toPrecision(6))}
        onChange={({ target }) => {
          if (target.validity.valid) onChange({ ...EFFECTS[name], value: target.valueAsNumber });
        }}
      />
    </div>
  );
}

function RowFields({ rows, onChange }: { rows: Row[]; onChange: (rows: Row[]) => void }) {
  return (
    <fieldset className="actions">
      <legend>In which rows</legend>
      {ALL_ROWS.map((row) => (
        <label key={row} className="checkbox">
          <input
            type="checkbox"
            checked={rows.includes(row)}
            onChange={({ target }) =>
              onChange(ALL_ROWS.filter((r) => (r === row ? target.checked : rows.includes(r))))
            }
          />
          {ROW_NAMES[row]}
        </label>
      ))}
      {!rows.length && <small className="full-width">With none selected, it applies to all.</small>}
    </fieldset>
  );
}
