"""Measure the CPU time and resident memory of loading a network in ONNX Runtime, on Linux.

python scripts/profile_load.py [MODEL]
"""

import re
import sys
import time
from pathlib import Path

import numpy as np

from livecls.inference.onnx_engine import OnnxEngine
from livecls.model_format.archive import ModelFile
from livecls.model_format.lookup import find_model

FILE_BATCH_HOPS = 64


def print_usage(stage: str, start_time_s: float) -> None:
    """Print the CPU time since `start_time_s`, and the process's current and peak memory."""
    duration_ms = (time.process_time() - start_time_s) * 1000
    sizes_kib = dict(re.findall(r"(Vm\w+):\s+(\d+)", Path("/proc/self/status").read_text()))
    resident_mib, peak_mib = (int(sizes_kib[name]) / 1024 for name in ("VmRSS", "VmHWM"))
    print(f"{duration_ms:6.1f} ms {resident_mib:6.1f} MiB (peak {peak_mib:6.1f}) {stage}")


def main(model_name: str = "vqccm") -> None:
    print_usage("imports", 0)
    start_time_s = time.process_time()
    file = ModelFile.read(find_model(model_name, None))
    step = OnnxEngine(file).create_stepper()
    for hop_count in 1, 2, FILE_BATCH_HOPS:  # Each step size has its own session.
        step(np.zeros(hop_count * file.card.hop_samples, np.float32))
        print_usage(f"first step of {hop_count} hops", start_time_s)
        start_time_s = time.process_time()


if __name__ == "__main__":
    main(*sys.argv[1:])
