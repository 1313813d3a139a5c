import { ErrorMessage } from "./States";

interface FormActionsProps {
  save: { error: unknown; isPending: boolean };
  onCancel: () => void;
}

export function FormActions({ save, onCancel }: FormActionsProps) {
  return (
    <>
      <ErrorMessage error={save.error} />
      <div className="actions end">
        <button type="button" onClick={onCancel}>
          Cancel
        </button>
        <button type="submit" className="primary" disabled={save.isPending}>
          Save
        </button>
      </div>
    </>
  );
}
