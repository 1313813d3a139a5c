"""ONNX Runtime sessions for the graphs of a model version."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import onnxruntime

from matinee_export.data.arrays import Array
from matinee_export.errors import InputError

type Device = Literal["cpu", "cuda"]

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
# TF32 keeps 10 bits of the mantissa, so ratings and their order would differ from the CPU's.
_PROVIDER_OPTIONS = {"cpu": {}, "cuda": {"use_tf32": "0"}}
_LOG_SEVERITY_FATAL = 4


class NoGpuError(InputError):
    """ONNX Runtime cannot start or run a graph on CUDA."""

    def __init__(self, cause: object) -> None:
        super().__init__(
            f"ONNX Runtime found no working GPU ({' '.join(str(cause).split())}); CUDA 13 needs "
            "NVIDIA driver 580 or later and the `cuda` extra, or use --device cpu"
        )


def simplify_graph(path: Path) -> None:
    """Optimize a graph in place, within standard ONNX operators. This halves its load time."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_SEVERITY_FATAL
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options, [_PROVIDERS["cpu"]])


def _load_cuda_libraries() -> None:
    # Without a driver, `preload_dlls` would print advice about CUDA on a machine with no GPU.
    ctypes.CDLL("libcuda.so.1")
    if find_spec("nvidia"):
        onnxruntime.preload_dlls()  # The `cuda` extra's libraries are not on the loader's path.


class OnnxSession:
    """A session whose tables are implicit inputs. `run` ignores inputs that the graph lacks."""

    def __init__(self, path: Path, tables: Mapping[str, Array], device: Device = "cpu") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Worker processes scale better than threads.
        options.log_severity_level = _LOG_SEVERITY_FATAL  # Errors are raised as exceptions.
        options.enable_mem_pattern = False  # It would cache a memory plan per input shape.
        # With fallback, a failure to load or run would print its cause and continue on the CPU.
        self._session = onnxruntime.InferenceSession(
            path, options, [_PROVIDERS[device]], [_PROVIDER_OPTIONS[device]], enable_fallback=False
        )
        if _PROVIDERS[device] not in self._session.get_providers():
            raise NoGpuError(f"{_PROVIDERS[device]} did not load")
        self.device = device
        self.input_names = [node.name for node in self._session.get_inputs()]
        self.output_names = [node.name for node in self._session.get_outputs()]
        self._feed_names = [name for name in self.input_names if name not in tables]
        self.bind_tables(tables)

    def bind_tables(self, tables: Mapping[str, Array]) -> None:
        self.tables = tables  # Also those that the graph does not read.
        self._tables = {name: tables[name] for name in self.input_names if name in tables}

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        inputs = {name: feed[name] for name in self._feed_names}
        return self._session.run(self.output_names, self._tables | inputs)


class DeviceOnnxSession(OnnxSession):
    """A session that copies its tables to the device once, using I/O binding."""

    def __init__(self, path: Path, tables: Mapping[str, Array], device: Device) -> None:
        if _PROVIDERS[device] not in onnxruntime.get_available_providers():
            raise NoGpuError(f"{_PROVIDERS[device]} is not installed")
        onnxruntime.set_default_logger_severity(_LOG_SEVERITY_FATAL)  # NoGpuError reports failures.
        with _translate_cuda_errors(device):
            if device == "cuda":
                _load_cuda_libraries()
            super().__init__(path, tables, device)

    def bind_tables(self, tables: Mapping[str, Array]) -> None:
        super().bind_tables(tables)
        with _translate_cuda_errors(self.device):
            self._binding = self._session.io_binding()
            self._device_tables = {
                name: onnxruntime.OrtValue.ortvalue_from_numpy(table, self.device)
                for name, table in self._tables.items()
            }
            for name, value in self._device_tables.items():
                self._binding.bind_ortvalue_input(name, value)

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        inputs = {name: feed[name] for name in self._feed_names}
        with _translate_cuda_errors(self.device):
            for name, array in inputs.items():
                self._binding.bind_cpu_input(name, array)
            for name in self.output_names:  # Rebind, or they keep the previous run's shape.
                self._binding.bind_output(name, "cpu")
            self._session.run_with_iobinding(self._binding)
            return self._binding.copy_outputs_to_cpu()


@contextmanager
def _translate_cuda_errors(device: Device) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
        if device != "cuda" or isinstance(error, NoGpuError):
            raise
        raise NoGpuError(error) from error
