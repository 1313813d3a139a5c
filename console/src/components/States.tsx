/** The loading, empty and error states that every screen shares. */

import { ConnectError } from "@connectrpc/connect";
import { CircleAlert, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";

export function Loading() {
  return (
    <div className="loading" role="status">
      <span className="visually-hidden">Loading</span>
    </div>
  );
}

export function Empty(props: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <props.icon aria-hidden size={32} strokeWidth={1.5} />
      <strong>{props.title}</strong>
      {props.children && <p>{props.children}</p>}
    </div>
  );
}

export function ErrorMessage({ error, onRetry }: { error: unknown; onRetry?: () => void }) {
  if (!error) return null;
  const { cause, rawMessage } = ConnectError.from(error);
  return (
    <div className="error" role="alert">
      <CircleAlert aria-hidden size={18} />
      <span>{cause instanceof TypeError ? "The server cannot be reached." : rawMessage}</span>
      {onRetry && (
        <button type="button" onClick={onRetry}>
          Try again
        </button>
      )}
    </div>
  );
}

interface QueryResultProps<Data> {
  query: { data: Data | undefined; error: unknown; refetch: () => unknown };
  placeholder?: ReactNode;
  children: (data: Data) => ReactNode;
}

/** Renders a query's data, or else its error or placeholder. */
export function QueryResult<Data>({ query, placeholder, children }: QueryResultProps<Data>) {
  if (query.error) return <ErrorMessage error={query.error} onRetry={() => query.refetch()} />;
  return query.data === undefined ? (placeholder ?? <Loading />) : children(query.data);
}
