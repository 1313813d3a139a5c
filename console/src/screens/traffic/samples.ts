/** Rates and percentiles, from the differences between polls of the server's counters. */

import type { GetTrafficResponse, RpcTraffic } from "@proto/admin_pb";

export interface Interval {
  callsPerSecond: number;
  errorsPerSecond: number;
  p50Ms: number | undefined;
  p99Ms: number | undefined;
  storeLagMs: number | undefined;
}

/** The console's own polling, which would hide an idle server. */
const OWN_RPCS = ["GetTraffic", "GetAccess"];

export function listRpcs(traffic: GetTrafficResponse): RpcTraffic[] {
  return traffic.rpcs.filter(({ rpc }) => !OWN_RPCS.includes(rpc));
}

export function computeInterval(before: GetTrafficResponse, after: GetTrafficResponse): Interval {
  function getIncrease(getCounter: (rpc: RpcTraffic) => bigint): number {
    const getTotal = (traffic: GetTrafficResponse) =>
      listRpcs(traffic).reduce((total, rpc) => total + getCounter(rpc), 0n);
    return Number(getTotal(after) - getTotal(before));
  }
  const seconds = after.uptimeSeconds - before.uptimeSeconds;
  const bounds = after.latencyBoundsSeconds;
  const counts = Array.from({ length: bounds.length + 1 }, (_, bucket) =>
    getIncrease((rpc) => rpc.latencyCounts[bucket] ?? 0n),
  );
  const lags = after.workers.flatMap((worker) => worker.storeLagSeconds ?? []);
  const countErrors = (rpc: RpcTraffic) => Object.values(rpc.errors).reduce((a, b) => a + b, 0n);
  return {
    callsPerSecond: getIncrease((rpc) => rpc.calls) / seconds,
    errorsPerSecond: getIncrease(countErrors) / seconds,
    p50Ms: interpolateQuantileMs(0.5, bounds, counts),
    p99Ms: interpolateQuantileMs(0.99, bounds, counts),
    storeLagMs: lags.length ? 1000 * Math.max(...lags) : undefined,
  };
}

function interpolateQuantileMs(quantile: number, bounds: number[], counts: number[]) {
  let rank = quantile * counts.reduce((a, b) => a + b, 0);
  for (const [bucket, count] of counts.entries()) {
    if (count && rank <= count) {
      const low = bounds[bucket - 1] ?? 0;
      return 1000 * (low + (((bounds[bucket] ?? low) - low) * rank) / count);
    }
    rank -= count;
  }
  return undefined;
}
