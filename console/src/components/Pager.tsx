interface PagerProps {
  label: string;
  /** Unset on the first page. */
  onBack: (() => void) | undefined;
  /** Unset on the last page. */
  onNext: (() => void) | undefined;
  backLabel?: string;
}

export function Pager({ label, onBack, onNext, backLabel = "Previous" }: PagerProps) {
  return (
    <div className="actions end">
      <span className="muted">{label}</span>
      <button type="button" disabled={!onBack} onClick={onBack}>
        {backLabel}
      </button>
      <button type="button" disabled={!onNext} onClick={onNext}>
        Next
      </button>
    </div>
  );
}
