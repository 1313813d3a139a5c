import numpy as np

from tests.support.engine_factory import (
    make_dataset,
)


def make_random_dataset(movies):
    random = np.random.default_rng(1)
    histories = {
        f"u{user}": dict.fromkeys(random.choice(movies, 3, replace=False).tolist(), 1.0)
        for user in range(120)
    }
    return make_dataset(histories, movies)
