import { useMutation } from "@tanstack/react-query";
import type { LucideIcon } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Dialog } from "./Dialog";
import { ErrorMessage } from "./States";

interface ConfirmButtonProps {
  icon: LucideIcon;
  label: string;
  question: string;
  /** The consequences. */
  children: ReactNode;
  onConfirm: () => Promise<unknown>;
}

/** A button for a destructive action, which runs only after confirmation. */
export function ConfirmButton(props: ConfirmButtonProps) {
  const [isOpen, setOpen] = useState(false);
  const action = useMutation({ mutationFn: props.onConfirm, onSuccess: closeDialog });
  function closeDialog(): void {
    setOpen(false);
    action.reset();
  }
  return (
    <>
      <button type="button" onClick={() => setOpen(true)}>
        <props.icon aria-hidden size={16} />
        {props.label}
      </button>
      {isOpen && (
        <Dialog title={props.question} onClose={closeDialog}>
          <p>{props.children}</p>
          <ErrorMessage error={action.error} />
          <div className="actions end">
            <button type="button" onClick={closeDialog}>
              Cancel
            </button>
            <button
              type="button"
              className="primary"
              disabled={action.isPending}
              onClick={() => action.mutate()}
            >
              {props.label}
            </button>
          </div>
        </Dialog>
      )}
    </>
  );
}
