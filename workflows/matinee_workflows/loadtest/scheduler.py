"""Open-loop scheduling: calls start at a fixed rate, whether or not earlier ones have returned."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from matinee_export.data.arrays import Array

NOT_SENT = "NOT_SENT"

# Above these thresholds, the load generator is reported as a bottleneck.
_MAX_CPU_UTILIZATION = 0.85
_MAX_QUEUED_FRACTION = 0.01
_MAX_WAKEUP_DELAY_SECONDS = 0.001


@dataclass
class CallTimings:
    """Arrays of shape `[calls]`. Times count from the scheduled start, so stalls show."""

    outcomes: Array
    latencies: Array
    wakeup_delays: Array  # NaN if no thread was free at the scheduled time.
    seconds: float = 0.0
    cpu_seconds: float = 0.0

    def find_generator_bottlenecks(self) -> list[str]:
        """Describe how the load generator, and not only the server, affected these timings."""
        messages = []
        if (utilization := self.cpu_seconds / self.seconds) > _MAX_CPU_UTILIZATION:
            messages.append(f"it used {utilization:.0%} of a core; split the rate across processes")
        if (queued := np.isnan(self.wakeup_delays).mean()) > _MAX_QUEUED_FRACTION:
            messages.append(f"{queued:.0%} of calls waited for a free thread; raise --concurrency")
        delay = np.percentile(np.nan_to_num(self.wakeup_delays), 99)
        if delay > max(_MAX_WAKEUP_DELAY_SECONDS, np.percentile(self.latencies, 99) / 2):
            messages.append(f"it woke {delay * 1e3:.1f} ms late at p99; give it an idle core")
        return messages


def send_at_fixed_rate(
    send: Callable[[int], str], call_count: int, rate: float, concurrency: int, max_delay: float
) -> CallTimings:
    """Call `send(index)` at `index / rate` seconds, and record the outcome that it returns.

    A call that no thread starts within `max_delay` seconds is NOT_SENT, so the run ends on time.
    Threads are used because asyncio's timers have a resolution of a millisecond.
    """
    outcomes = np.full(call_count, NOT_SENT, object)
    timings = CallTimings(outcomes, np.zeros(call_count), np.full(call_count, np.nan))
    thread_count = min(concurrency, call_count)
    call_indices = itertools.count()
    stop_event = threading.Event()
    start_time = start_cpu_time = 0.0

    def start_clock() -> None:
        nonlocal start_time, start_cpu_time
        start_time, start_cpu_time = time.perf_counter(), time.process_time()

    start_barrier = threading.Barrier(thread_count, start_clock)

    def send_calls() -> None:
        start_barrier.wait()
        while (index := next(call_indices)) < call_count and not stop_event.is_set():
            scheduled_time = start_time + index / rate
            wait_seconds = scheduled_time - time.perf_counter()
            if wait_seconds > 0 and stop_event.wait(wait_seconds):
                return
            delay = time.perf_counter() - scheduled_time
            if wait_seconds > 0 or index < thread_count:
                timings.wakeup_delays[index] = delay
            if delay < max_delay:
                outcomes[index] = send(index)
            timings.latencies[index] = time.perf_counter() - scheduled_time

    with ThreadPoolExecutor(thread_count) as executor:
        try:
            for future in [executor.submit(send_calls) for _ in range(thread_count)]:
                future.result()
        finally:
            stop_event.set()
            start_barrier.abort()
    timings.seconds = max(time.perf_counter() - start_time, call_count / rate)
    timings.cpu_seconds = time.process_time() - start_cpu_time
    return timings
