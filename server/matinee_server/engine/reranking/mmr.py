"""Diversification by maximal marginal relevance (MMR; Carbonell and Goldstein 1998)."""

import numpy as np

from matinee_export.data.arrays import Array


def select_diverse(
    scores: Array, vectors: Array, listed_vectors: Array, diversity: float, count: int
) -> list[int]:
    """Greedily maximize `(1 − diversity) × relevance − diversity × similarity to the listed`.

    Returns:
        Up to `count` positions in `scores`, which are in descending order.
    """
    # Min-max scaling gives `diversity` the same meaning for every model.
    relevance = (1 - diversity) * (scores - scores[-1]) / max(scores[0] - scores[-1], 1e-9)
    weighted_vectors = diversity * vectors
    margins = np.full_like(relevance, np.inf)
    if len(listed_vectors):
        margins = relevance - (weighted_vectors @ listed_vectors.T).max(axis=1)
    margins_by_selection = relevance - vectors @ weighted_vectors.T
    np.fill_diagonal(margins_by_selection, -np.inf)
    selected = []
    for _ in range(min(count, len(scores))):
        selected.append(position := int(margins.argmax()))
        np.minimum(margins, margins_by_selection[position], out=margins)
    return selected
