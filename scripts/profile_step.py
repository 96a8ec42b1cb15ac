"""Profile one streaming step against this CPU's peak multiply-add throughput.

python scripts/profile_step.py [MODEL]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
from torch.utils.flop_counter import FlopCounterMode

import livecls
from livecls.inference.onnx_engine import build_standalone_graph
from livecls.inference.step import CalibratedStep

MATRIX_SIZE = 768
FILE_BATCH_HOPS = 64


def measure_cpu_us(function: Callable[[], object], *, run_count: int, sleep_s: float = 0) -> float:
    """Return the median CPU time of `function` in µs, sleeping for `sleep_s` before each run."""
    durations_s = []
    for _ in range(run_count):
        if sleep_s:
            time.sleep(sleep_s)
        start_time_s = time.thread_time()
        function()
        durations_s.append(time.thread_time() - start_time_s)
    return median(durations_s) * 1e6


def count_multiply_adds(model: livecls.Model) -> int:
    """Return the multiply-adds per hop. The difference of two steps excludes constant subgraphs."""
    counts = []
    for hop_count in 1, 2:
        with FlopCounterMode(display=False) as counter:
            CalibratedStep(model.file)(torch.zeros(hop_count, model.card.hop_samples), {})
        counts.append(counter.get_total_flops() // 2)
    return counts[1] - counts[0]


def measure_peak_throughput() -> float:
    """Return the multiply-adds per µs of one large, single-threaded MatMul in ONNX Runtime."""
    matrix, options = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    shape = f"float[{MATRIX_SIZE}, {MATRIX_SIZE}]"
    matmul_model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> product ({shape} x) => ({shape} y) '
        "{ y = MatMul(x, w) }"
    )
    matmul_model.graph.initializer.append(onnx.numpy_helper.from_array(matrix, "w"))
    session = onnxruntime.InferenceSession(matmul_model.SerializeToString(), options)
    return MATRIX_SIZE**3 / measure_cpu_us(lambda: session.run(None, {"x": matrix}), run_count=30)


def count_graph_nodes(model: livecls.Model) -> int:
    """Return the node count of the one-hop graph after ONNX Runtime's optimizations."""
    options = onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("hops", 1)
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(path := Path(directory) / "step.onnx")
        onnxruntime.InferenceSession(
            build_standalone_graph(model.file), options, ["CPUExecutionProvider"]
        )
        return len(onnx.load(path).graph.node)


def main(model_name: str = "vqccm") -> None:
    model, rng = livecls.load(model_name, compute="cpu"), np.random.default_rng(0)
    hops = rng.normal(0, 0.05, (FILE_BATCH_HOPS, model.card.hop_samples)).astype(np.float32)
    step = model.engine.create_stepper()
    peak_throughput, multiply_add_count = measure_peak_throughput(), count_multiply_adds(model)
    print(f"{multiply_add_count:,} multiply-adds per hop in {count_graph_nodes(model)} nodes")
    print(f"Peak throughput: {peak_throughput:,.0f} multiply-adds per µs")

    def measure_us_per_hop(hop_count: int, run_count: int, sleep_s: float = 0) -> float:
        chunk = hops[:hop_count].ravel()
        return measure_cpu_us(lambda: step(chunk), run_count=run_count, sleep_s=sleep_s) / hop_count

    us_per_hop = {
        "at peak throughput": multiply_add_count / peak_throughput,
        f"at {FILE_BATCH_HOPS} hops per step, as for a file": measure_us_per_hop(
            FILE_BATCH_HOPS, 300
        ),
        "at 2 hops per step": measure_us_per_hop(2, 9000),
        "at 1 hop per step": measure_us_per_hop(1, 9000),
        "at 1 hop per step, in real time": measure_us_per_hop(1, 80, sleep_s=model.card.hop_s),
    }
    for condition, duration_us in us_per_hop.items():
        print(f"{duration_us:6.1f} µs per hop {condition}")


if __name__ == "__main__":
    main(*sys.argv[1:])
