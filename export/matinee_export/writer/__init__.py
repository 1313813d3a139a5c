"""Export of a PyTorch model as a model version. Only this subpackage imports torch."""
