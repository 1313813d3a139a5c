"""Every model keeps its tensors on one device. This needs no GPU, and so tests no CUDA kernel."""

from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
import torch

from matinee_export.writer.model_interface import encode_all_users
from matinee_training.config import FitContext
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.raw_dataset import build_dataset
from matinee_training.models.registry import MODELS, get_model_class
from matinee_workflows.training.settings import parse_settings
from tests.support.fake_cuda import GPU, FakeCuda
from tests.support.planted_data import generate_planted_ratings

SHORT_FIT = {"epochs": 1, "sweeps": 2}
VARIANTS = [
    *((name, {}) for name in MODELS),
    ("biased-mf", {"drift": True, "seasons": True}),
    ("biased-mf", {"solver": "sgd", "drift": True, "seasons": True}),
]


def test_fake_cuda_rejects_mixed_devices():
    with FakeCuda():
        on_cpu, on_gpu = torch.ones(2), torch.ones(2, device=GPU)
        assert (on_gpu + on_gpu[on_cpu.long()]).device == GPU
        assert (on_gpu.cpu() + on_cpu).numpy().tolist() == [2, 2]
        for invalid_operation in (
            lambda: on_cpu + on_gpu,
            on_gpu.numpy,
            lambda: on_cpu[on_gpu.long()],
        ):
            with pytest.raises((RuntimeError, TypeError)):
                invalid_operation()


@pytest.mark.parametrize(("name", "overrides"), VARIANTS)
def test_fit_and_encode_users_run_on_a_gpu_device(name, overrides, monkeypatch):
    monkeypatch.setattr(
        torch.random, "fork_rng", nullcontext
    )  # It would call the real CUDA runtime.
    ratings, movies = generate_planted_ratings()
    if name not in ("user-knn", "item-knn", "content"):  # These reject confidences.
        ratings = ratings.with_columns(confidence=1 + pl.int_range(pl.len()) % 2)
    dataset = build_dataset(read_raw_dataset(ratings, movies)[0])
    holdout_mask = np.arange(len(dataset.histories)) % 10 == 0
    model = get_model_class(name)
    short_fit = {
        key: value for key, value in SHORT_FIT.items() if key in model.settings_type.model_fields
    }
    settings = parse_settings(name, short_fit | overrides)
    with FakeCuda():
        fitted = model.fit(
            dataset.select_events(~holdout_mask),
            settings,
            FitContext(device=GPU),
            dataset.select_events(holdout_mask),
        )
        assert encode_all_users(fitted, dataset.histories).state.isfinite().all()
        # Export moves the model to the CPU, and so must find every tensor that it has.
        assert encode_all_users(fitted.cpu(), dataset.histories).state.device.type == "cpu"
