import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

PROTO = Path(__file__).parents[2] / "proto"


def read_stubs(root):
    return {path.name: path.read_text() for path in root.glob("matinee/v1/*_pb2*")}


def test_committed_stubs_are_current(tmp_path):
    outputs = [
        f"--{kind}_out={tmp_path}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")
    ]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            f"-I{PROTO}",
            *outputs,
            *PROTO.glob("matinee/v1/*.proto"),
        ],
        env=os.environ | {"PATH": sysconfig.get_path("scripts")},  # Where the mypy plugins are.
        check=True,
    )
    assert read_stubs(tmp_path) == read_stubs(PROTO), "run `make stubs`"


@pytest.mark.external
@pytest.mark.parametrize("check", [["lint"], ["format", "--diff", "--exit-code"]])
def test_buf_check_passes(check):
    subprocess.run(["buf", *check], cwd=PROTO, check=True)
