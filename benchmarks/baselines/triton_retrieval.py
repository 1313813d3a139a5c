"""The Triton peers' candidate retrieval, and its tuning. Runs in the baseline venv.

    python triton_retrieval.py MODEL_DIRECTORY

selects the fastest method that reaches `MIN_RECALL` on the arrays there, and saves it beside them.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import load_npz

MIN_RECALL = 0.95
_BATCH_SIZE, _TUNING_USER_COUNT = 32, 512
_SEARCH_DEPTHS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


class Retriever:
    """Returns each user's `depth` best unwatched movies, `[users, depth]`, by inner product."""

    def __init__(self, directory):
        self.watched = load_npz(directory / "watched.npz")
        self.queries, self.vectors = (
            np.load(directory / f"{n}.npy") for n in ("queries", "vectors")
        )
        self.depth = json.loads((directory / "model.json").read_text())["depth"]
        self._exact = AlternatingLeastSquares(factors=self.vectors.shape[1], num_threads=1)
        self._exact.user_factors, self._exact.item_factors = self.queries, self.vectors
        self._is_watched = np.zeros(len(self.vectors) + 1, bool)  # The last entry is FAISS's -1.
        self._is_watched[-1] = True

    def search_exactly(self, users):
        return self._exact.recommend(users, self.watched[users], N=self.depth)[0]

    def search_index(self, index, extra_count, users):
        """Over-fetch the batch by `extra_count`; search again for a user who has too few left."""
        _, found = index.search(self.queries[users], self.depth + extra_count)
        movies = np.empty((len(users), self.depth), np.int64)
        offsets, indices = self.watched.indptr, self.watched.indices
        for row, user in enumerate(users.tolist()):
            watched = indices[offsets[user] : offsets[user + 1]]
            self._is_watched[watched] = True
            kept = found[row][~self._is_watched[found[row]]]
            if len(kept) < self.depth:
                kept = index.search(self.queries[user : user + 1], self.depth + len(watched))[1][0]
                kept = kept[~self._is_watched[kept]]
            self._is_watched[watched] = False
            is_short = len(kept) < self.depth
            movies[row] = (
                self.search_exactly(users[row : row + 1]) if is_short else kept[: self.depth]
            )
        return movies

    def load_tuned_search(self, directory):
        method = json.loads((directory / "retrieval.json").read_text())
        if method["index"] == "exact":
            return self.search_exactly
        index = faiss.read_index(str(directory / "index.faiss"))
        faiss.ParameterSpace().set_index_parameters(index, method["parameters"])
        return partial(self.search_index, index, method["extra_count"])


def list_index_options(vectors):
    """Yield index factory strings, each with its search parameters from cheapest to dearest."""
    list_count = 1 << round(np.log2(2 * len(vectors) ** 0.5))
    fast_scan = f"PQ{vectors.shape[1]}x4fs"
    probes = [f"nprobe={depth}" for depth in _SEARCH_DEPTHS if depth <= list_count // 2]
    yield f"IVF{list_count},Flat", probes
    yield f"IVF{list_count},SQ8", probes
    yield f"IVF{list_count},{fast_scan},RFlat", [f"{probe},k_factor_rf=2" for probe in probes]
    yield f"{fast_scan},RFlat", [f"k_factor_rf={factor}" for factor in (1, 2, 4, 8)]
    yield "HNSW16,Flat", [f"efSearch={depth}" for depth in _SEARCH_DEPTHS if depth >= 16]


def tune_retrieval(directory):
    retriever = Retriever(directory)
    users = np.random.default_rng(1).integers(retriever.watched.shape[0], size=_TUNING_USER_COUNT)

    def run_search(search):
        start = time.process_time()
        movies = np.vstack([search(batch) for batch in users.reshape(-1, _BATCH_SIZE)])
        return movies, (time.process_time() - start) / len(users) * 1e6

    exact, microseconds = run_search(retriever.search_exactly)
    best = {"index": "exact", "parameters": "", "recall": 1.0, "microseconds": microseconds}
    for factory, parameter_options in list_index_options(retriever.vectors):
        index = faiss.index_factory(retriever.vectors.shape[1], factory, faiss.METRIC_INNER_PRODUCT)
        index.train(np.random.default_rng(0).permutation(retriever.vectors)[:100_000])
        index.add(retriever.vectors)
        for parameters in parameter_options:
            faiss.ParameterSpace().set_index_parameters(index, parameters)
            trials = []
            for extra_count in (8, 32, 96):
                movies, microseconds = run_search(
                    partial(retriever.search_index, index, extra_count)
                )
                recall = float((movies[:, :, None] == exact[:, None]).any(2).mean())
                trials.append((microseconds, recall))
                if recall >= MIN_RECALL and microseconds < best["microseconds"]:
                    best = {"index": factory, "parameters": parameters, "extra_count": extra_count}
                    best |= {"recall": recall, "microseconds": microseconds}
                    faiss.write_index(index, str(directory / "index.faiss"))
            if min(recall for _, recall in trials) >= MIN_RECALL:
                break  # A deeper search would only be slower.
    (directory / "retrieval.json").write_text(json.dumps(best))


if __name__ == "__main__":
    tune_retrieval(Path(sys.argv[1]))
