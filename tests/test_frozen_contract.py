"""Stored and documented names, and the bundled models' output, match fixtures/contract/.

After an intended change, such as new weights, rewrite one snapshot and review its diff:

    python tests/test_frozen_contract.py bundled_output
"""

import inspect
import io
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

import livecls
from livecls.model_format.card import Card
from livecls.models.registry import build_network, get_option_types
from livecls.settings import Settings
from livecls.training.optimizer import create_optimizer
from livecls.training.recipe import Recipe, TrainingConfig

FIXTURES = Path(__file__).parent / "fixtures"
AUDIO_PATH = FIXTURES / "audio.flac"
BUNDLED_MODELS = [
    *(f"{name}-keywords" for name in ("vqccm", "coscov", "bcnn")),
    *(f"{name}-sounds" for name in ("vqccm", "bcnn", "asnet")),
    "asnet-scenes",
]
COMMANDS = "classify teach train eval export bench models devices history config".split()
PROBABILITY_TOLERANCE, PREDICTION_STRIDE = 0.02, 12


def run_livecls(*arguments):
    command = [sys.executable, "-m", "livecls", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def list_field_paths(type_info, prefix=""):
    """Yield the dotted name of each serialized field under a `msgspec.inspect` type."""
    for field in getattr(type_info, "fields", ()):
        yield prefix + field.encode_name
        yield from list_field_paths(field.type, f"{prefix}{field.encode_name}.")
    children = [getattr(type_info, name, None) for name in ("type", "item_type", "value_type")]
    for child in filter(None, [*children, *getattr(type_info, "types", ())]):
        yield from list_field_paths(child, prefix)


def collect_serialized_fields(directory):
    schemas = {"card": Card, "recipe": Recipe, "settings": Settings}
    return {
        name: list(list_field_paths(msgspec.inspect.type_info(schema)))
        for name, schema in schemas.items()
    }


def collect_network_names(directory):
    """Options, tensors, streaming state, and each parameter's learning rate and weight decay."""
    snapshot = {}
    for architecture in ("vqccm", "bcnn"):
        for preset in ("live", "paper"):
            network = build_network(architecture, preset, 3, {}).eval()
            _, state = network(torch.zeros(network.hop_samples), {})
            optimizer = create_optimizer(network, TrainingConfig(frequency_rate_share=0.1))
            groups = {
                id(parameter): f"{group['lr']:g} {group['weight_decay']:g}"
                for group in optimizer.param_groups
                for parameter in group["params"]
            }
            snapshot |= {
                f"{architecture} {preset} options": list(get_option_types(architecture, preset)),
                f"{architecture} {preset} tensors": list(network.state_dict()),
                f"{architecture} {preset} state": list(state),
                f"{architecture} {preset} optimizer": [
                    f"{name} {groups[id(parameter)]}"
                    for name, parameter in network.named_parameters()
                ],
            }
    return snapshot


def collect_python_api(directory):
    model = livecls.load("vqccm", compute="cpu")
    stream = model.stream()
    functions = livecls.listen, livecls.load, livecls.teach, model.stream, model.classify
    snapshot = {
        function.__name__: list(inspect.signature(function).parameters)
        for function in (*functions, stream.feed, stream.skip)
    }
    result = stream.feed(np.zeros(16_000, np.float32))
    with livecls.listen("vqccm", input=AUDIO_PATH, compute="cpu") as listener:
        event = next(iter(listener))
    documented = {
        "livecls": (livecls, "Listener LiveclsError Model End Event Prediction Status"),
        "model": (model, "labels card"),
        "stream_methods": (stream, "feed finish skip"),
        "result": (result, "predictions events ends probabilities"),
        "prediction": (result.predictions[0], "model at_s top cmc"),
        "top": (result.predictions[0].top[0], "label p"),
        "listener": (listener, "wait close status"),
        "status": (listener.status, "state message"),
        "event": (event, "id model label confidence start_s end_s at_s time prediction"),
    }
    return snapshot | {
        name: [attribute for attribute in attributes.split() if hasattr(instance, attribute)]
        for name, (instance, attributes) in documented.items()
    }


def collect_cli_flags(directory):
    help_texts = {name: run_livecls(name, "--help") for name in COMMANDS}
    return {
        name: sorted(set(re.findall(r"--[a-z-]*[a-z]", text)))
        for name, text in (help_texts | {"listen": run_livecls("--help")}).items()
    }


def collect_output_formats(directory):
    """The fields of each type of JSON line, and the columns of each table of the event log."""
    log_path = directory / "events.db"
    output = run_livecls("--input", AUDIO_PATH, "--loud", -30, "--predictions", "--log", log_path)
    output += run_livecls("classify", AUDIO_PATH, "--json")
    snapshot = {line["type"]: list(line) for line in map(json.loads, output.splitlines())}
    query = """
        SELECT tables.name || '.' || columns.name || ' ' || columns.type
        FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    """
    with closing(sqlite3.connect(log_path)) as connection:
        return snapshot | {"log": [column for (column,) in connection.execute(query)]}


def collect_archive_names(directory):
    """The members and array names of a newly enrolled model."""
    path = directory / "enrolled.livecls"
    livecls.teach("enrolled", {"speech": AUDIO_PATH}, task="sounds", out=path, on_warning=print)
    with zipfile.ZipFile(path) as archive:
        arrays = np.load(io.BytesIO(archive.read("arrays.npz")))
        return {"members": archive.namelist(), "arrays": arrays.files}


def collect_bundled_output(directory):
    snapshot = {}
    for name in BUNDLED_MODELS:
        flags = "--model", name, "--compute", "cpu", "--predictions", "--top-k", 1
        lines = list(map(json.loads, run_livecls("--input", AUDIO_PATH, *flags).splitlines()))
        predictions = [line for line in lines if line["type"] == "prediction"]
        snapshot[name] = {
            "events": [
                "{type} {label} {start_s} {end_s} {at_s}".format(**line)
                for line in lines
                if line["type"] in ("event", "end")
            ],
            "top_probabilities": [line["cmc"][0] for line in predictions[::PREDICTION_STRIDE]],
        }
    return snapshot


NAME_COLLECTORS = [
    collect_serialized_fields,
    collect_network_names,
    collect_python_api,
    collect_cli_flags,
    collect_output_formats,
    collect_archive_names,
]


def get_snapshot_path(collector):
    return FIXTURES / "contract" / f"{collector.__name__.removeprefix('collect_')}.json"


@pytest.mark.parametrize("collector", NAME_COLLECTORS)
def test_no_frozen_name_is_missing(collector, tmp_path):
    actual, expected = collector(tmp_path), json.loads(get_snapshot_path(collector).read_text())
    assert expected and all(expected.values())
    for key, names in expected.items():
        assert sorted(set(names) - set(actual[key])) == [], key


def test_bundled_models_give_the_frozen_events_and_probabilities(tmp_path):
    actual = collect_bundled_output(tmp_path)
    snapshot = json.loads(get_snapshot_path(collect_bundled_output).read_text())
    assert list(snapshot) == BUNDLED_MODELS
    for name, expected in snapshot.items():
        assert actual[name]["events"] == expected["events"], name
        assert actual[name]["top_probabilities"] == pytest.approx(
            expected["top_probabilities"], abs=PROBABILITY_TOLERANCE
        ), name


if __name__ == "__main__":
    for snapshot_name in sys.argv[1:]:
        collect_snapshot = globals()[f"collect_{snapshot_name}"]
        with tempfile.TemporaryDirectory() as temporary_directory:
            content = json.dumps(collect_snapshot(Path(temporary_directory)), indent=1)
        get_snapshot_path(collect_snapshot).write_text(content + "\n")
