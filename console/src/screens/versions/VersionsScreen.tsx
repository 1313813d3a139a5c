import { useQuery } from "@connectrpc/connect-query";
import { AdminService, type Version, VersionState } from "@proto/admin_pb";
import { GitBranch } from "lucide-react";
import { Screen } from "@/components/Screen";
import { Empty, QueryResult } from "@/components/States";
import { Table } from "@/components/Table";
import { UserLookup } from "@/components/UserLookup";
import { formatNumber, formatTime } from "@/format";
import { RowComparison } from "@/movies/RowComparison";
import { RowSelect } from "@/movies/RowSelect";
import { useSearchParam } from "@/useSearchParam";
import { Results } from "./Results";
import { VersionPanel } from "./VersionPanel";

const STATE_NAMES: Record<VersionState, string> = {
  [VersionState.UNSPECIFIED]: "",
  [VersionState.LIVE]: "Live",
  [VersionState.CANDIDATE]: "Candidate",
  [VersionState.INACTIVE]: "Inactive",
  [VersionState.REJECTED]: "Rejected",
  [VersionState.ROLLED_BACK]: "Rolled back",
};

export function VersionsScreen() {
  const query = useQuery(AdminService.method.listVersions, {}, { refetchInterval: 10_000 });
  return (
    <Screen title="Versions" summary="What is being served, and how it is doing.">
      <QueryResult query={query}>
        {({ versions, nextPageToken, liveVersion, candidateVersion, candidateShare = 0 }) => (
          <>
            <div className="columns">
              <VersionPanel state="Live" name={liveVersion} share={100 - candidateShare} />
              {candidateVersion && (
                <VersionPanel state="Candidate" name={candidateVersion} share={candidateShare} />
              )}
            </div>
            <h2>Results</h2>
            <Results />
            <h2>Side by side</h2>
            {candidateVersion ? (
              <SideBySide live={liveVersion} candidate={candidateVersion} />
            ) : (
              <Empty icon={GitBranch} title="No trial is running">
                <code>matinee models promote MODELS VERSION --share 10</code> starts an A/B test.
              </Empty>
            )}
            <h2>{nextPageToken ? `The latest ${versions.length} versions` : "All versions"}</h2>
            <VersionTable versions={versions} />
          </>
        )}
      </QueryResult>
    </Screen>
  );
}

function SideBySide({ live, candidate }: { live: string; candidate: string }) {
  const [userId] = useSearchParam("user");
  const [rowText, setRowText] = useSearchParam("row");
  const request = { userId, row: Number(rowText) || 0 };
  const user = userId ? `user ${userId}` : "a new visitor";
  return (
    <>
      <div className="toolbar">
        <UserLookup />
        <RowSelect value={request.row} onChange={(row) => setRowText(String(row))} />
      </div>
      <RowComparison
        titles={[`Live, for ${user}`, `Candidate, for ${user}`]}
        requests={[
          { ...request, modelVersion: live },
          { ...request, modelVersion: candidate },
        ]}
      />
    </>
  );
}

function VersionTable({ versions }: { versions: Version[] }) {
  return (
    <Table label="Versions" columns={["Version", "State", "Model", "Trained", "Events"]}>
      {versions.map(({ modelVersion, state, model }) => (
        <tr key={modelVersion}>
          <td className="nowrap">{modelVersion}</td>
          <td>{STATE_NAMES[state]}</td>
          <td className="nowrap">{model?.model ?? "Damaged manifest"}</td>
          <td className="nowrap">{formatTime(model?.createTime)}</td>
          <td>{model && formatNumber(model.events)}</td>
        </tr>
      ))}
    </Table>
  );
}
