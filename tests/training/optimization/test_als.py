import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from matinee_export.data.arrays import compute_offsets
from matinee_export.data.histories import Histories
from matinee_training.models.layers.fold_in import fold_in
from matinee_training.optimization.als import BlockedRows, solve_ridge

CPU = torch.device("cpu")


@pytest.mark.parametrize("solve", [solve_ridge, fold_in])
@given(length=st.integers(1, 12), size=st.integers(1, 8), seed=st.integers(0, 99))
def test_ridge_solvers_match_least_squares_on_the_stacked_system(solve, length, size, seed):
    torch.manual_seed(seed)
    design, targets = torch.randn(3, length, size), torch.randn(3, length)
    penalties = 0.5 + torch.rand(3, size)
    stacked = torch.cat([design, torch.diag_embed(penalties.sqrt())], 1)
    expected = torch.linalg.lstsq(stacked, torch.cat([targets, torch.zeros(3, size)], 1)).solution
    torch.testing.assert_close(solve(design, targets, penalties), expected, atol=1e-3, rtol=1e-3)


@given(users=st.integers(1, 700), movies=st.integers(1, 60), density=st.floats(0, 1))
def test_blocked_rows_hold_each_event_once_in_its_row(users, movies, density):
    random = np.random.default_rng(0)
    present = random.random((users, movies)) < density * random.random((users, 1))
    dense = (present * random.random(present.shape)).astype(np.float32)
    columns, values = present.nonzero()[1].astype(np.int32), dense[present]
    events = Histories(compute_offsets(present.sum(1)), columns, values, np.zeros(len(values)))
    weights = np.full(len(values), 2, np.float32)

    def sum_block(block):
        weighted = block.weights * block.values[0]
        return (weighted * (block.columns + 1)).sum(1, keepdim=True)

    by_user = BlockedRows.group_by_user(events, weights, [values], CPU).solve(sum_block, 1)
    by_movie = BlockedRows.group_by_movie(events, movies, weights, [values], CPU).solve(
        sum_block, 1
    )
    np.testing.assert_allclose(by_user[:, 0], 2 * dense @ np.arange(1, movies + 1), rtol=1e-4)
    np.testing.assert_allclose(by_movie[:, 0], 2 * dense.T @ np.arange(1, users + 1), rtol=1e-4)
