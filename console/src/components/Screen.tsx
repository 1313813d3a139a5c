import type { ReactNode } from "react";

interface ScreenProps {
  title: string;
  summary?: ReactNode;
  actions?: ReactNode;
  children?: ReactNode;
}

export function Screen({ title, summary, actions, children }: ScreenProps) {
  return (
    <>
      <title>{`${title} · Matinee`}</title>
      <div className="heading">
        <div>
          <h1>{title}</h1>
          {summary && <p className="muted">{summary}</p>}
        </div>
        {actions && <div className="actions">{actions}</div>}
      </div>
      {children}
    </>
  );
}
