"""Prints implicit's time to recommend for every user. Runs in the baseline venv."""

import sys
import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import load_npz

if __name__ == "__main__":
    watched = load_npz(sys.argv[1])
    model = AlternatingLeastSquares(factors=64, iterations=2, num_threads=1, random_state=0)
    model.fit(watched, show_progress=False)
    start = time.perf_counter()
    for offset in range(0, watched.shape[0], 1000):
        users = np.arange(offset, min(offset + 1000, watched.shape[0]))
        model.recommend(users, watched[users], N=10)
    print(time.perf_counter() - start)
