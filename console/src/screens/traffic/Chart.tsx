import { formatNumber } from "@/format";

export const CHART_LENGTH = 30;

interface ChartProps {
  title: string;
  unit?: string;
  /** Oldest first. A missing value is drawn as 0. */
  values: (number | undefined)[];
}

/** The latest value, above a sparkline that starts at 0. */
export function Chart({ title, unit = "", values }: ChartProps) {
  const peak = Math.max(0, ...values.map((value) => value ?? 0));
  const start = CHART_LENGTH - values.length + 1;
  const points = values.map((value = 0, index) => `${start + index},${1 - value / (peak || 1)}`);
  const formatValue = (value: number) => formatNumber(value, value < 10 ? 2 : 0) + unit;
  const latest = values.at(-1);
  return (
    <section className="panel stack chart" aria-label={title}>
      <h2>{title}</h2>
      <strong>{latest === undefined ? "–" : formatValue(latest)}</strong>
      <small>Peak: {formatValue(peak)}</small>
      <svg viewBox={`1 0 ${CHART_LENGTH - 1} 1`} preserveAspectRatio="none" aria-hidden>
        <polygon points={`${start},1 ${points.join(" ")} ${CHART_LENGTH},1`} />
        <polyline points={points.join(" ")} />
      </svg>
    </section>
  );
}
