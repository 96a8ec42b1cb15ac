"""Measure CPU time and memory, with openwakeword and pymicro-wakeword as baselines.

The first run installs both from PyPI, into a virtual environment in your cache directory.
"""

import argparse
from typing import TYPE_CHECKING

from livecls.cli import options as flags

if TYPE_CHECKING:
    from livecls.bench.measurement import Measurement

EXAMPLES = """
  livecls bench
  livecls bench --input speech.flac --commands
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag = parser.add_argument
    add_flag("--model", action="append", help="default: every bundled one. Commands use the first")
    add_flag("--input", metavar="FILE", help="speech to listen to (default: the demo)")
    add_flag("--commands", action="store_true", help="also time the command line and the UI")
    add_flag(
        "--microphone", action="store_true", help="as --commands, with the default microphone too"
    )
    baseline_group = parser.add_mutually_exclusive_group()
    baseline_group.add_argument(
        "--peers", metavar="PYTHON", help="an interpreter that has both baselines"
    )
    baseline_group.add_argument("--no-peers", action="store_true", help="measure livecls alone")
    flags.add_json_flag(parser)


def run_command(options: argparse.Namespace) -> None:
    import sys

    import msgspec

    from livecls.bench.targets import evaluate_targets
    from livecls.cli.rendering import print_table
    from livecls.errors import LiveclsError
    from livecls.model_format.lookup import get_bundled_models
    from livecls.outputs.json_lines import write_json_lines

    if sys.platform == "win32":
        raise LiveclsError("livecls bench requires the Unix wait4 system call. Run it under WSL.")
    models = options.model or list(dict.fromkeys(["vqccm-keywords", *get_bundled_models()]))
    measurements = _run_benchmarks(models, options)
    targets = list(evaluate_targets(measurements, models[0]))
    if options.json:
        for measurement in measurements:
            write_json_lines({"type": "figure", **msgspec.to_builtins(measurement)})
        for name, value, limit in targets:
            write_json_lines({"type": "target", "measure": name, "value": value, "most": limit})
        return
    print_table(("measured", "cost", "peak MiB"), map(_format_measurement, measurements))
    if targets:
        target_rows = [
            (name, f"{value:.3g}", f"{limit:.3g}", "missed" if value > limit else "")
            for name, value, limit in targets
        ]
        print()
        print_table(("target", "is", "at most", ""), target_rows)


def _format_measurement(result: "Measurement") -> tuple[str, str, str]:
    cost = f"{result.wall_s:.3f} s" if result.wall_s else f"{result.core_share:.3%} of a core"
    return result.name, cost, f"{result.peak_mib:.0f}"


def _run_benchmarks(models: list[str], options: argparse.Namespace) -> "list[Measurement]":
    import tempfile
    from pathlib import Path

    from livecls import paths
    from livecls.audio.decode import read_clip
    from livecls.audio.samples import RATE_HZ, convert_to_pcm
    from livecls.bench.baselines import prepare_baseline_environment
    from livecls.bench.commands import CommandBenchmarks
    from livecls.bench.streams import measure_streams
    from livecls.progress import print_progress
    from livecls.runtime.model import load_models

    load_models(models, task=None, compute="cpu")  # Validate `models` before the first subprocess.
    speech_path = Path(options.input or paths.DEMO_DIRECTORY / "demo.opus")
    speech = convert_to_pcm(read_clip(speech_path, rate_hz=RATE_HZ))
    baseline_python = None
    if not options.no_peers:
        baseline_python = options.peers or str(prepare_baseline_environment())
    include_commands = options.commands or options.microphone
    estimated_duration = "twelve minutes" if include_commands else "a minute"
    print_progress(f"Measuring. This takes about {estimated_duration}.")
    with tempfile.TemporaryDirectory() as work_directory:
        measurements = measure_streams(speech, models, baseline_python, Path(work_directory))
        if include_commands:
            benchmarks = CommandBenchmarks(speech, models[0], Path(work_directory))
            measurements += benchmarks.measure_startup(baseline_python)
            measurements += benchmarks.measure_file_input()
            measurements += benchmarks.measure_clip_commands()
            if options.microphone:
                measurements += benchmarks.measure_capture()
            measurements += benchmarks.measure_ui(microphone=options.microphone)
    return measurements
