"""A fake CUDA device that computes on the CPU, and raises on mixed devices as CUDA does."""

import torch
from torch.overrides import TorchFunctionMode, resolve_name

GPU = torch.device("cuda")

_CROSS_DEVICE_FUNCTIONS = {
    "copy_",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "view_as",
    "expand_as",
}
_INDEXING_FUNCTIONS = {"__getitem__", "__setitem__"}


class FakeCuda(TorchFunctionMode):
    """Treats a tensor as being on the GPU if its storage has the attribute `on_gpu`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = list(_find_tensors([args, list(kwargs.values())]))
        on_gpu = any(map(_is_on_gpu, tensors))
        if resolve_name(function) == "torch.Tensor.device.__get__" and on_gpu:
            return GPU
        if name in ("numpy", "__array__") and on_gpu:
            raise TypeError("a tensor on the GPU was handed to NumPy")

        devices = [argument for argument in (*args, kwargs.get("device")) if _is_device(argument)]
        if devices or name == "cpu":
            if name == "_parse_to":
                return function(*args, **kwargs)
            to_gpu = bool(devices) and torch.device(devices[0]).type == "cuda"
            if name in ("to", "cpu", "as_tensor") and tensors and to_gpu != on_gpu:
                args = (args[0].clone(), *args[1:])
            args = ["cpu" if _is_device(argument) else argument for argument in args]
            kwargs |= {"device": "cpu"} if "device" in kwargs else {}
            on_gpu = to_gpu
        elif name in _INDEXING_FUNCTIONS:
            # The CPU may index the GPU, and a slice may be copied across, but not the reverse.
            on_gpu = _is_on_gpu(args[0])
            indices = list(_find_tensors([args[1]]))
            if not on_gpu and any(map(_is_on_gpu, indices)):
                raise RuntimeError("a tensor on the CPU has an index on the GPU")
            if indices and name == "__setitem__":
                _assert_same_device(name, list(_find_tensors([args[0], args[2]])))
        elif name in _CROSS_DEVICE_FUNCTIONS:
            return function(*args, **kwargs)
        else:
            _assert_same_device(name, tensors)
        if on_gpu and "generator" in kwargs:
            raise RuntimeError("a generator of the CPU was used on the GPU")

        result = function(*args, **kwargs)
        for tensor in _find_tensors([result]) if on_gpu else ():
            _get_storage(tensor).on_gpu = True
        return result


def _assert_same_device(name, tensors):
    if any(map(_is_on_gpu, tensors)) and any(
        tensor.dim() and not _is_on_gpu(tensor) for tensor in tensors
    ):
        raise RuntimeError(f"{name} got tensors on two devices")


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


def _is_on_gpu(tensor):
    return hasattr(_get_storage(tensor), "on_gpu")


def _get_storage(tensor):
    if tensor.layout == torch.strided:
        return tensor.untyped_storage()
    return (tensor._values() if tensor.is_sparse else tensor.values()).untyped_storage()


def _find_tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _find_tensors(value)
