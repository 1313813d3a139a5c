"""Converts traffic counters and online results to AdminService's responses."""

from matinee.v1 import admin_pb2 as pb
from matinee.v1.types_pb2 import Row
from matinee_server.observability.metrics import CALL_SECONDS
from matinee_server.observability.traffic import Traffic, estimate_quantile
from matinee_server.results.summary import Results

_VERDICTS = {
    "inconclusive": pb.VERDICT_INCONCLUSIVE,
    "better": pb.VERDICT_CANDIDATE_BETTER,
    "worse": pb.VERDICT_CANDIDATE_WORSE,
}


def encode_traffic(traffic: Traffic) -> pb.GetTrafficResponse:
    rpcs: dict[str, pb.RpcTraffic] = {}
    for _name, (rpc, code), (*counts, total_seconds) in sorted(traffic.calls):
        entry = rpcs.setdefault(rpc, pb.RpcTraffic(rpc=rpc, latency_counts=[0] * len(counts)))
        entry.calls += (call_count := int(sum(counts)))
        if code != "OK":
            entry.errors[code] = call_count
            continue
        entry.latency_counts[:] = [int(count) for count in counts]
        entry.latency_sum_seconds = total_seconds
        entry.p50_seconds = estimate_quantile(counts, 0.5)
        entry.p95_seconds = estimate_quantile(counts, 0.95)
        entry.p99_seconds = estimate_quantile(counts, 0.99)
    response = pb.GetTrafficResponse(
        uptime_seconds=traffic.uptime_seconds,
        rpcs=rpcs.values(),
        latency_bounds_seconds=CALL_SECONDS.buckets,
    )
    response.start_time.FromMilliseconds(int(traffic.start_time * 1000))
    for worker in traffic.workers:
        response.workers.add(
            live_version=worker.live_version,
            candidate_version=worker.candidate_version,
            healthy=worker.is_healthy,
            store_lag_seconds=worker.store_lag_seconds,
        )
    return response


def encode_results(results: Results, compute_time: float) -> pb.GetResultsResponse:
    response = pb.GetResultsResponse()
    response.compute_time.FromMilliseconds(int(compute_time * 1000))
    for result in results.rows:
        response.results.add(
            model_version=result.version,
            row=None if result.row is None else Row.ValueType(result.row),
            impressions=result.impressions,
            watches=result.watches,
            users=result.users,
            rate=result.rate.value,
            interval_low=result.rate.low,
            interval_high=result.rate.high,
        )
    if trial := results.trial:
        difference, low, high = trial.difference or (None, None, None)
        response.trial.CopyFrom(
            pb.TrialResult(
                live_version=trial.live,
                candidate_version=trial.candidate,
                difference=difference,
                interval_low=low,
                interval_high=high,
                verdict=_VERDICTS[trial.verdict],
            )
        )
    return response
