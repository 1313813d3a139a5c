"""Reading ratings and movies from files and data frames. Does not import torch."""
