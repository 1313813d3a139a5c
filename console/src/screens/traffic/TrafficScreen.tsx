import { useQuery } from "@connectrpc/connect-query";
import { AdminService, type GetTrafficResponse } from "@proto/admin_pb";
import { Activity } from "lucide-react";
import { useState } from "react";
import { Screen } from "@/components/Screen";
import { Empty, QueryResult } from "@/components/States";
import { Table } from "@/components/Table";
import { formatNumber, formatTime } from "@/format";
import { CHART_LENGTH, Chart } from "./Chart";
import { computeInterval, type Interval, listRpcs } from "./samples";

const POLL_MS = 2000;

export function TrafficScreen() {
  const query = useQuery(
    AdminService.method.getTraffic,
    {},
    { refetchInterval: POLL_MS, gcTime: 0 },
  );
  const intervals = useIntervals(query.data);
  const getValues = (key: keyof Interval) => intervals.map((interval) => interval[key]);
  return (
    <Screen title="Traffic" summary="All workers of this server, over gRPC and HTTP, live.">
      <QueryResult query={query}>
        {(traffic) => (
          <>
            <div className="columns charts">
              <Chart title="Calls a second" values={getValues("callsPerSecond")} />
              <Chart title="Median latency" unit=" ms" values={getValues("p50Ms")} />
              <Chart title="p99 latency" unit=" ms" values={getValues("p99Ms")} />
              <Chart title="Errors a second" values={getValues("errorsPerSecond")} />
              <Chart title="Lag behind the store" unit=" ms" values={getValues("storeLagMs")} />
            </div>
            <h2>Calls since {formatTime(traffic.startTime)}</h2>
            <RpcTable traffic={traffic} />
            <h2>Workers</h2>
            <WorkerTable traffic={traffic} />
          </>
        )}
      </QueryResult>
    </Screen>
  );
}

function useIntervals(traffic: GetTrafficResponse | undefined): Interval[] {
  const [previous, setPrevious] = useState(traffic);
  const [intervals, setIntervals] = useState<Interval[]>([]);
  if (traffic && traffic.uptimeSeconds !== previous?.uptimeSeconds) {
    setPrevious(traffic);
    // Another start time is a restart, or another replica behind a load balancer.
    if (previous && previous.startTime?.nanos === traffic.startTime?.nanos) {
      if (traffic.uptimeSeconds > previous.uptimeSeconds) {
        setIntervals([...intervals, computeInterval(previous, traffic)].slice(-CHART_LENGTH));
      }
    }
  }
  return intervals;
}

function formatMilliseconds(seconds: number | undefined): string {
  return seconds === undefined ? "–" : `${formatNumber(1000 * seconds, 2)}\u00a0ms`;
}

function RpcTable({ traffic }: { traffic: GetTrafficResponse }) {
  const rpcs = listRpcs(traffic).sort((a, b) => Number(b.calls - a.calls));
  if (!rpcs.length) {
    return (
      <Empty icon={Activity} title="No calls yet">
        Open Try it, or run <code>matinee loadtest</code>.
      </Empty>
    );
  }
  return (
    <Table label="Calls" columns={["RPC", "Calls", "Median", "p99", "Errors"]}>
      {rpcs.map((rpc) => (
        <tr key={rpc.rpc}>
          <td>{rpc.rpc}</td>
          <td>{formatNumber(rpc.calls)}</td>
          <td>{formatMilliseconds(rpc.p50Seconds)}</td>
          <td>{formatMilliseconds(rpc.p99Seconds)}</td>
          <td>
            {Object.entries(rpc.errors)
              .map(([code, count]) => `${formatNumber(count)} ${code}`)
              .join(", ") || "None"}
          </td>
        </tr>
      ))}
    </Table>
  );
}

function WorkerTable({ traffic }: { traffic: GetTrafficResponse }) {
  const workers = traffic.workers.map((worker, index) => ({ ...worker, number: index + 1 }));
  return (
    <Table label="Workers" columns={["Worker", "Health", "Lag behind the store", "Versions"]}>
      {workers.map((worker) => (
        <tr key={worker.number}>
          <td>{worker.number}</td>
          <td>
            <span className={worker.healthy ? "badge positive" : "badge"}>
              {worker.healthy ? "Healthy" : "Unhealthy"}
            </span>
          </td>
          <td>{formatMilliseconds(worker.storeLagSeconds)}</td>
          <td className="nowrap">
            {[worker.liveVersion, worker.candidateVersion].filter(Boolean).join(", ")}
          </td>
        </tr>
      ))}
    </Table>
  );
}
