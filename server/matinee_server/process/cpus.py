"""The CPUs that a process may use, and how the kernel schedules its threads."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_CGROUP_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")


def count_available_cpus(quota_file: Path = _CGROUP_QUOTA_FILE) -> int:
    """Return the size of the affinity mask, or the cgroup's quota in whole CPUs if that is less."""
    cpu_count = os.process_cpu_count() or 1
    if not quota_file.is_file():
        return cpu_count
    quota, period = quota_file.read_text().split()
    return cpu_count if quota == "max" else max(1, min(cpu_count, int(quota) // int(period)))


def use_batch_scheduling() -> None:
    """Set SCHED_BATCH for this thread and those it starts: a woken thread preempts no other.

    gRPC can then read all the requests that have arrived before any handler runs, which makes
    batches ten times as large. Nor is a thread woken only to wait for the GIL.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # Some sandboxes have no scheduling policies.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
