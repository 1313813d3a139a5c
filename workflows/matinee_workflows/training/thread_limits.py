"""Keeps native thread pools within the CPU quota."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_info, threadpool_limits  # type: ignore[import-untyped]

from matinee_server.process.cpus import count_available_cpus


@contextmanager
def limit_threads() -> Iterator[None]:
    """Cap the PyTorch, OpenMP and BLAS pools at the available CPUs. Smaller pools are unchanged.

    These libraries size their pools by the host's cores, so a cgroup quota would throttle them.
    """
    cpu_count, torch_thread_count = count_available_cpus(), torch.get_num_threads()
    limits = {pool["prefix"]: min(pool["num_threads"], cpu_count) for pool in threadpool_info()}
    try:
        with threadpool_limits(limits):
            torch.set_num_threads(min(torch_thread_count, cpu_count))
            yield
    finally:
        torch.set_num_threads(torch_thread_count)
