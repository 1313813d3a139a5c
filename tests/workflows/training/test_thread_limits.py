import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from matinee_workflows import evaluate, train
from matinee_workflows.training import thread_limits
from tests.support.planted_data import generate_planted_ratings


def get_max_thread_count():
    return max(torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info()))


@pytest.mark.parametrize(("cpu_count", "expected"), [(1, 1), (64, 2)])
def test_train_and_evaluate_cap_threads_at_the_quota(cpu_count, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(
        thread_limits, thread_limits.count_available_cpus.__name__, lambda: cpu_count
    )
    ratings, thread_counts = generate_planted_ratings()[0].head(600), set()

    def record_thread_count(event):
        thread_counts.add(get_max_thread_count())

    with threadpool_limits(2):
        train(ratings, tmp_path, model="popular", report=record_thread_count)
        evaluate(ratings, models=["popular"], report=record_thread_count)
        assert get_max_thread_count() == 2
    assert thread_counts == {expected}
