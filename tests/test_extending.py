"""Extension points: a network, source or output needs one module and one registry entry."""

import json
import sys
import zipfile
from types import SimpleNamespace

import torch
from fakes import ScriptedMicrophone
from helpers import compose_speech, extract_labels
from tones import FREQUENCIES_HZ, write_tone_dataset

import livecls
from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.audio.sources import factory as source_factory
from livecls.cli import session_runner
from livecls.cli.main import dispatch_command
from livecls.cli.session_config import SessionConfig
from livecls.models import registry as network_registry
from livecls.models.network import Network
from livecls.outputs import registry as output_registry
from livecls.outputs.protocols import Output
from livecls.settings import read_settings


class TinyNetwork(Network):
    rate_hz, hop_samples, window_s = RATE_HZ, HOP_SAMPLES, 0.16

    def __init__(self, classes: int, *, units: int = 4):
        super().__init__()
        self.front = torch.nn.Linear(HOP_SAMPLES, units)
        self.head = torch.nn.Linear(2 * units, classes)

    def extract_features(self, audio, state):
        return self.front(audio.reshape(*audio.shape[:-1], -1, HOP_SAMPLES)).abs()

    def compute_logits(self, frames, state):
        return self.head(state.extract_windows("head", frames, kernel_size=2))


def test_registered_network_trains_and_streams(monkeypatch, tmp_path):
    monkeypatch.setitem(
        sys.modules, "livecls.models.tiny", SimpleNamespace(TinyNetwork=TinyNetwork)
    )
    monkeypatch.setitem(network_registry._NETWORKS, ("tiny", "live"), ("tiny:TinyNetwork", {}))
    dataset_directory, model_path = (
        write_tone_dataset(tmp_path / "data", FREQUENCIES_HZ),
        tmp_path / "tiny.livecls",
    )
    flags = ["--model", "tiny", "--set", "units=6", "--steps", "3", "--compute", "cpu"]
    assert (
        dispatch_command(["train", str(dataset_directory), "--out", str(model_path), *flags]) == 0
    )
    model = livecls.load(model_path, compute="cpu")
    assert (model.card.architecture, model.card.network) == ("tiny", {"units": 6})
    with zipfile.ZipFile(model_path) as archive:
        stored_card = json.loads(archive.read("card.json"))
    (head,) = stored_card["heads"]
    assert stored_card["format_version"] == 2
    assert (head["detector"]["kind"], head["detector"]["hangover_s"]) == ("sounds", 1.5)
    assert head["calibration"] == stored_card["calibration"]
    assert len(model.stream().feed(compose_speech("yes")[: 9 * HOP_SAMPLES]).predictions) == 9


def test_registered_source_sends_events_to_registered_output(monkeypatch, capfd):
    events = []

    class CollectingOutput(Output):
        def handle_update(self, update):
            events.extend(update.events)

    def open_scripted_source(input_spec, options):
        return ScriptedMicrophone(compose_speech("yes"), None) if input_spec == "script" else None

    module = SimpleNamespace(prepare_outputs=lambda request: lambda context: [CollectingOutput()])
    monkeypatch.setitem(sys.modules, "livecls.outputs.collector", module)
    monkeypatch.setitem(output_registry._OUTPUTS, "name", ("collector", "collector"))
    monkeypatch.setattr(
        source_factory, "_SOURCE_OPENERS", (open_scripted_source, *source_factory._SOURCE_OPENERS)
    )
    config = SessionConfig(
        read_settings(None, {"input": "script", "name": "on"})[0], [livecls.load()]
    )
    monkeypatch.setattr(session_runner, "install_signal_handlers", lambda _: None)
    session_runner.run_json_session(config)
    assert extract_labels(events) == ["yes"] and '"yes"' in capfd.readouterr().out
