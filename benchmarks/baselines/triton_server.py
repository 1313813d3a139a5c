"""A launcher for NVIDIA Triton from the nvidia-pytriton wheel, and a codec for its messages."""

import os
import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from benchmarks.support import workloads
from matinee_server.api.list_encoder import encode_field

METHOD = "/inference.GRPCInferenceService/ModelInfer"

_PRINT_PYTHON_CONFIG = r"""
import sysconfig
print(*sysconfig.get_config_vars("py_version_short", "LIBDIR", "installed_base"), sep="\n")
"""
_CONFIG = """
backend: "python"
max_batch_size: 64
dynamic_batching {}
instance_group [{ count: 1, kind: KIND_CPU }]
input [{ name: "user", data_type: TYPE_INT32, dims: [1] }]
output [
  { name: "movies", data_type: TYPE_INT32, dims: [10] },
  { name: "scores", data_type: TYPE_FP32, dims: [10] }
]
"""


def encode_request(user):
    """Encode a ModelInferRequest for one user's index."""
    tensor = encode_field(1, b"user") + encode_field(2, b"INT32") + encode_field(3, bytes([1, 1]))
    return (
        encode_field(1, b"peer")
        + encode_field(5, tensor)
        + encode_field(7, struct.pack("<i", user))
    )


def decode_movies(response):
    """Return the movie indices in a ModelInferResponse, whose tensors are in order of name."""
    fields = UnknownFieldSet(Empty.FromString(response))
    tensors = [entry.data for entry in fields if entry.field_number == 6]
    return np.frombuffer(tensors[0], np.int32).tolist()


@contextmanager
def run_triton(baseline_venv, peer_directory):
    """Serve the output of `export_peer` on the Python of `baseline_venv`; yield the address."""
    query = [baseline_venv / "bin" / "python", "-c", _PRINT_PYTHON_CONFIG]
    version, library_path, prefix = subprocess.check_output(query, text=True).splitlines()
    packages = baseline_venv.absolute() / "lib" / f"python{version}" / "site-packages"
    triton_directory = packages / "pytriton" / "tritonserver"
    with TemporaryDirectory() as directory:
        backends = shutil.copytree(triton_directory / "backends", Path(directory, "backends"))
        stub = triton_directory / "python_backend_stubs" / version / "triton_python_backend_stub"
        shutil.copy(stub, backends / "python")
        model = Path(directory, "models", "peer")
        (model / "1").mkdir(parents=True)
        (model / "config.pbtxt").write_text(_CONFIG)
        shutil.copy(Path(__file__).with_name("triton_model.py"), model / "1" / "model.py")

        libraries = library_path, str(packages / "nvidia_pytriton.libs")
        environment = workloads.BASELINE_ENVIRONMENT | {
            "LD_LIBRARY_PATH": os.pathsep.join(libraries),
            "PYTHONHOME": prefix,
            "PYTHONPATH": os.pathsep.join(map(str, (packages, Path(__file__).parent))),
            "PEER_DIRECTORY": str(peer_directory),
            "ORT_DISABLE_TELEMETRY": "1",
        }
        port = workloads.find_free_port()
        command = [
            triton_directory / "bin" / "tritonserver",
            f"--model-repository={model.parent}",
            f"--backend-directory={backends}",
            "--allow-http=0",
            "--allow-metrics=0",
            "--log-info=0",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
        ]
        with workloads.run_process(command, env=environment, stdout=subprocess.DEVNULL) as process:
            workloads.wait_for_port(process, port)
            yield f"127.0.0.1:{port}"
