"""Data parallelism across `torchrun` processes. Every collective is a no-op in one process.

Every rank holds all the data and the whole model; only the computation is sharded.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from matinee_export.data.arrays import Array
from matinee_export.errors import InputError

# The other ranks wait in a collective while rank 0 reads or validates alone, which can exceed the
# defaults (10 minutes on NCCL, 30 on Gloo). If a rank dies, torchrun stops the rest regardless.
_COLLECTIVE_TIMEOUT = timedelta(days=7)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Join the process group that `torchrun` describes, unless there is none or it is joined."""
    if not dist.is_torchelastic_launched() or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        process_count, gpu_count = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
        if process_count > gpu_count:
            raise InputError(
                f"torchrun started {process_count} processes on a machine with {gpu_count} GPU(s); "
                f"use --nproc-per-node {gpu_count}, or --device cpu"
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(
        dist.get_default_backend_for_device(device), timeout=_COLLECTIVE_TIMEOUT
    )
    try:
        yield
    finally:
        dist.destroy_process_group()


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_rank_zero() -> bool:
    return get_rank() == 0


def broadcast_from_rank_zero[Value](compute: Callable[[], Value]) -> Value:
    """Call `compute` on rank 0, and return its result on every rank."""
    if get_world_size() == 1:
        return compute()
    objects: list[Any] = [compute() if is_rank_zero() else None]
    dist.broadcast_object_list(objects, src=0)
    return objects[0]


def get_shard_slice() -> slice:
    """Return the slice of a sequence that this rank processes."""
    return slice(get_rank(), None, get_world_size())


def get_shard_rows(offsets: Array) -> slice:
    """Return this rank's contiguous range of CSR rows, balanced by number of entries."""
    rank, world_size = get_rank(), get_world_size()
    starts = np.searchsorted(offsets[:-1], np.arange(world_size) * int(offsets[-1]) // world_size)
    return slice(*map(int, [*starts, len(offsets) - 1][rank : rank + 2]))


def gather_shards(shard: Tensor, shard_slice: slice, length: int) -> Tensor:
    """Assemble a `[length, ...]` tensor of which each rank has computed `shard_slice`."""
    if get_world_size() == 1:
        return shard
    gathered = shard.new_zeros(length, *shard.shape[1:])
    gathered[shard_slice] = shard
    all_reduce_sum(gathered)
    return gathered


def all_reduce_sum(*tensors: Tensor) -> None:
    """Replace each tensor by its sum over all processes."""
    if get_world_size() > 1:
        for tensor in tensors:
            dist.all_reduce(tensor)
