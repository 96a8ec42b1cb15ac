"""Export a model as plain ONNX, with its card, a test vector and an example script."""

import argparse

EXAMPLES = """
  livecls export --model vqccm --out exported/
  livecls export --keyword "hey jarvis" --out jarvis/
  python exported/example.py                      needs only numpy and onnxruntime
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source = parser.add_mutually_exclusive_group().add_argument
    add_source("--model", help="vqccm, an id from `livecls models` or a file")
    add_source("--keyword", action="append", metavar="PHRASE", help="a typed phrase; repeatable")
    parser.add_argument("--out", metavar="FOLDER", help="where to write (default: NAME-onnx)")


def run_command(options: argparse.Namespace) -> None:
    from pathlib import Path

    from livecls.exporting.bundle import build_export_files
    from livecls.exporting.directory import write_export
    from livecls.runtime.model import load

    model = load(options.model, compute="cpu", keywords=options.keyword)
    stem = model.path.stem if model.path else model.name
    output_directory = Path(options.out or f"{stem}-onnx")
    contents = build_export_files(model)
    write_export(output_directory, contents)
    for name in contents:
        print(output_directory / name)
