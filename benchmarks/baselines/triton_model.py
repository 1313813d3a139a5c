"""Triton's Python model: retrieval, then any ranker on ONNX Runtime. Runs in the baseline venv."""

import os
import sys
import time
from pathlib import Path

# Triton may start Python in isolated mode.
sys.path.extend(os.environ["PYTHONPATH"].split(os.pathsep))

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton
from triton_retrieval import Retriever

COUNT = 10
_USERS_PER_RUN = 16  # A batch whose activations fit the processor's cache.


class Ranker:
    """Matinee's exported ranker, with its live counters as they were at export."""

    def __init__(self, directory):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(directory / "ranker.onnx", options)
        self._names = [node.name for node in self._session.get_inputs()]
        self._tables, self._by_user = (
            dict(np.load(directory / f"{n}.npz")) for n in ("tables", "users")
        )
        self._counters = np.load(directory / "counters.npy")

    def score_candidates(self, users, candidates):
        inputs = self._tables | {name: rows[users] for name, rows in self._by_user.items()}
        inputs |= {"candidates": candidates, "users": users, "now": np.array([time.time()])}
        inputs["counters"] = self._counters.take(candidates, 0).reshape(*candidates.shape, -1)
        return self._session.run(["score"], {name: inputs[name] for name in self._names})[0]

    def rank_candidates(self, users, candidates):
        slices = [slice(i, i + _USERS_PER_RUN) for i in range(0, len(users), _USERS_PER_RUN)]
        scores = np.vstack([self.score_candidates(users[s], candidates[s]) for s in slices])
        top = np.argsort(-scores)[:, :COUNT]
        return np.take_along_axis(candidates, top, 1), np.take_along_axis(scores, top, 1)


class TritonPythonModel:
    def initialize(self, arguments):
        directory = Path(os.environ["PEER_DIRECTORY"])
        self._retriever = Retriever(directory)
        self._search = self._retriever.load_tuned_search(directory)
        self._ranker = Ranker(directory) if (directory / "ranker.onnx").exists() else None

    def execute(self, requests):
        # The benchmark sends one user in each request.
        tensors = [triton.get_input_tensor_by_name(request, "user") for request in requests]
        users = np.concatenate([tensor.as_numpy() for tensor in tensors])[:, 0].astype(np.int64)
        movies = self._search(users).astype(np.int64)
        if self._ranker:
            movies, scores = self._ranker.rank_candidates(users, movies)
        else:
            vectors, queries = self._retriever.vectors[movies], self._retriever.queries[users]
            scores = (vectors @ queries[:, :, None])[:, :, 0]
        movies = movies.astype(np.int32)
        return [
            triton.InferenceResponse(
                [triton.Tensor("movies", m[None]), triton.Tensor("scores", s[None])]
            )
            for m, s in zip(movies, scores, strict=True)
        ]
