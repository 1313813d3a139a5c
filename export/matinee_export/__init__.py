"""Model versions: their file format, writer, reader, ANN indexes and repository."""

import os
import sys

# ONNX Runtime reads this variable once, at import, and sends telemetry by default.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
if sys.platform == "darwin":
    # torch and FAISS each bundle an OpenMP runtime, and the second to start aborts the process.
    # Two can coexist while FAISS starts no threads, which `ann_index` ensures.
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
