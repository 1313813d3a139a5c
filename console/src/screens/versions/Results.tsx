import { useQuery } from "@connectrpc/connect-query";
import { AdminService, type TrialResult, Verdict } from "@proto/admin_pb";
import { Eye } from "lucide-react";
import { Empty, QueryResult } from "@/components/States";
import { Table } from "@/components/Table";
import { formatNumber, formatPercent } from "@/format";
import { ROW_NAMES } from "@/movies/rows";

const COLUMNS = ["Version", "Row", "Users", "Impressions", "Watches", "Rate", "95% interval"];
const VERDICTS: Partial<Record<Verdict, string>> = {
  [Verdict.CANDIDATE_BETTER]: "The candidate is better.",
  [Verdict.CANDIDATE_WORSE]: "The candidate is worse.",
};

export function Results() {
  const query = useQuery(AdminService.method.getResults, {}, { refetchInterval: 15_000 });
  return (
    <QueryResult query={query}>
      {({ results, trial }) =>
        results.length ? (
          <>
            {trial && <Trial trial={trial} />}
            <Table label="Results" columns={COLUMNS}>
              {results.map((result) => (
                <tr key={`${result.modelVersion}/${result.row}`}>
                  <td className="nowrap">{result.modelVersion}</td>
                  <td className="nowrap">
                    {result.row === undefined ? <strong>All rows</strong> : ROW_NAMES[result.row]}
                  </td>
                  <td>{formatNumber(result.users)}</td>
                  <td>{formatNumber(result.impressions)}</td>
                  <td>{formatNumber(result.watches)}</td>
                  <td>{formatPercent(result.rate, 2)}</td>
                  <td className="nowrap">
                    {formatInterval(result, (rate) => formatPercent(rate, 2))}
                  </td>
                </tr>
              ))}
            </Table>
          </>
        ) : (
          <Empty icon={Eye} title="No impressions yet">
            Call RecordImpressions with each list that you show, to see how often it leads to a
            watch.
          </Empty>
        )
      }
    </QueryResult>
  );
}

function Trial({ trial }: { trial: TrialResult }) {
  const formatPoints = (difference: number) =>
    (100 * difference).toLocaleString(undefined, {
      maximumFractionDigits: 2,
      signDisplay: "always",
    });
  return (
    <p className="panel">
      <strong>{VERDICTS[trial.verdict] ?? "The difference is not yet more than chance."}</strong>{" "}
      {trial.difference !== undefined &&
        `Its watch rate differs by ${formatPoints(trial.difference)} percentage points ` +
          `(95% interval: ${formatInterval(trial, formatPoints)}).`}
    </p>
  );
}

function formatInterval(
  { intervalLow: low, intervalHigh: high }: Pick<TrialResult, "intervalLow" | "intervalHigh">,
  formatBound: (bound: number) => string,
): string {
  if (low === undefined || high === undefined) return "too few users";
  return `${formatBound(low)} to ${formatBound(high)}`;
}
