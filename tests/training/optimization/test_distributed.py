"""Training with two `torchrun` processes on loopback, compared with one process."""

import os
import subprocess
import sys
from datetime import timedelta
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
import torch.distributed as dist

from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_training.optimization.distributed import join_process_group
from tests.support.live_engine import open_engine
from tests.support.planted_data import generate_planted_ratings

# The allowed mean absolute difference, in stars. Minibatch gradients are added in another
# order, and each process of `ncf` has its own dropout and batch statistics.
TOLERANCES = {"biased-mf": 1e-4, "two-stage": 1e-4, "mf": 0.02, "ncf": 0.2}
SCRIPT = """
import sys
import torch
import matinee_workflows
from matinee_training.optimization.distributed import get_world_size, join_process_group
from tests.support.planted_data import generate_planted_ratings

ratings, movies = generate_planted_ratings()
with join_process_group(torch.device("cpu")):
    assert get_world_size() == 2
    for model in sys.argv[2:]:
        out = f"{sys.argv[1]}/{model}"
        matinee_workflows.train(ratings, out, movies=movies, model=model, device="cpu")
"""


@pytest.fixture(scope="module")
def distributed_directory(tmp_path_factory, pytestconfig):
    directory = tmp_path_factory.mktemp("distributed")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = ["--no-python", sys.executable, "-c", SCRIPT, directory, *TOLERANCES]
    interface = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [*torchrun, *loopback, *script],
        cwd=pytestconfig.rootpath,
        env=os.environ | interface,
        check=True,
        timeout=600,
    )
    return directory


@pytest.mark.parametrize("model", TOLERANCES)
def test_torchrun_writes_one_version_that_matches_a_single_process(
    model, trained, distributed_directory
):
    assert len(ModelRepository(distributed_directory / model).list_versions()) == 1
    ratings, _ = generate_planted_ratings(seed=1)
    expected, actual = (
        open_engine(directory)
        .predict_pairs(ratings["user_id"].to_list(), ratings["movie_id"].to_list())
        .ratings
        for directory in (trained(model), distributed_directory / model)
    )
    assert np.abs(expected - actual).mean() < TOLERANCES[model]


@pytest.fixture
def init_process_group(monkeypatch):
    """A mock of `dist.init_process_group`, in the environment of rank 0 of 4 under `torchrun`."""
    environment = {"TORCHELASTIC_RUN_ID": "test", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "4"}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    mock = create_autospec(dist.init_process_group)
    monkeypatch.setattr(dist, "init_process_group", mock)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: None)
    return mock


def test_join_process_group_rejects_more_processes_than_gpus(init_process_group, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with (
        pytest.raises(InputError, match=r"4 processes .* 1 GPU.*--device cpu"),
        join_process_group(torch.device("cuda")),
    ):
        pass
    init_process_group.assert_not_called()


def test_join_process_group_lets_ranks_wait_for_a_slow_rank_0(init_process_group):
    with join_process_group(torch.device("cpu")):
        assert init_process_group.call_args.kwargs["timeout"] >= timedelta(days=1)
