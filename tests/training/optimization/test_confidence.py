import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee_training.confidence import normalize_confidences


@given(st.lists(st.floats(0, width=32, allow_infinity=False), min_size=1, max_size=50))
def test_normalize_confidences_has_mean_one_and_keeps_the_order(values):
    weights = normalize_confidences(np.array(sorted(values), np.float32))
    assert weights.mean() == pytest.approx(1, abs=1e-5)
    assert (np.diff(weights) >= 0).all()


@given(st.floats(1, 1e30))
def test_normalize_confidences_limits_the_effect_of_one_outlier(outlier):
    weights = normalize_confidences(np.array([outlier] + [1] * 999, np.float32))
    assert weights[1:] == pytest.approx(1, abs=0.01)


def test_normalize_confidences_keeps_the_ratio_of_common_values():
    weights = normalize_confidences(np.array([1] * 40 + [0.01] * 60, np.float32))
    assert weights[0] / weights[-1] == pytest.approx(100, rel=1e-4)
