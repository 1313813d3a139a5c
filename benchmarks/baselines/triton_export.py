"""Writes a Matinee version as the arrays and the tuned index that its Triton peer serves."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
from scipy.sparse import save_npz

from benchmarks.support import workloads
from matinee_export.data import counters
from matinee_export.format import paths

_COUNT = 10
_DIMENSION_MULTIPLE = 16  # FAISS's SIMD kernels are up to ten times slower at other widths.


def export_peer(version, directory, baseline_venv):
    """Return the peer's retrieval method. A directory that is already tuned is reused."""
    if not (method_path := directory / "retrieval.json").exists():
        directory.mkdir(exist_ok=True)
        _write_arrays(version, directory)
        script = Path(__file__).with_name("triton_retrieval.py")
        command = [baseline_venv / "bin" / "python", script, directory]
        subprocess.run(command, env=workloads.BASELINE_ENVIRONMENT, check=True)
    return json.loads(method_path.read_text())


def _write_arrays(version, directory):
    manifest, tables = version.manifest, version.tables | version.map_writable_movie_tables()
    vectors = tables[paths.RETRIEVAL_TABLE][: manifest.movie_count]
    padding = (0, 0), (0, -vectors.shape[1] % _DIMENSION_MULTIPLE)
    np.save(directory / "vectors", np.pad(vectors, padding))
    np.save(directory / "queries", np.pad(version.user_queries[:-1], padding))
    save_npz(directory / "watched", workloads.build_interaction_matrix(version), compressed=False)
    has_ranker = paths.LIVE_SCORE_GRAPH in manifest.checksums
    depth = manifest.retrieval.candidate_count if has_ranker else _COUNT
    (directory / "model.json").write_text(json.dumps({"depth": depth}))
    if has_ranker:
        shutil.copy(version.path / paths.LIVE_SCORE_GRAPH, directory / "ranker.onnx")
        np.savez(directory / "tables", **tables)
        np.save(directory / "counters", version.counters["table"])
        histories, clock_time = version.histories, counters.get_clock_time(version.counters["log"])
        idle_seconds = (clock_time - histories.times[histories.offsets[:-2]]).astype(np.float32)
        np.savez(directory / "users", state=version.user_states, idle_seconds=idle_seconds)
