import type { CSSProperties } from "react";

/** A horizontal bar chart. Each `fraction` is from 0 to 1. */
export function Bars({ bars }: { bars: { label: string; fraction: number; text: string }[] }) {
  return (
    <ul className="bars">
      {bars.map(({ label, fraction, text }) => (
        <li key={label}>
          <span>{label}</span>
          <span className="bar" style={{ "--fraction": `${fraction * 100}%` } as CSSProperties} />
          <span className="muted">{text}</span>
        </li>
      ))}
    </ul>
  );
}
