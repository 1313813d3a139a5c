"""Matrix factorization: the models `mf` and `biased-mf`, and their ALS and SGD solvers."""
