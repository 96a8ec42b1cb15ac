"""Models with several heads or a sigmoid head: packaging, both engines, export and events."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import (
    RATE_HZ,
    TORCH_DEVICES,
    extract_labels,
    get_error_line,
    load_demo_audio,
    parse_json_lines,
    run_cli,
    write_audio_file,
)
from msgspec.structs import replace

import livecls
from livecls.errors import ModelError
from livecls.inference.onnx_engine import OnnxEngine
from livecls.inference.torch_engine import TorchEngine
from livecls.model_format.card import Card
from livecls.model_format.detector_config import CtcDecoderConfig, MultiLabelDetectorConfig
from livecls.model_format.heads import Calibration, Head
from livecls.models.registry import build_network
from livecls.models.state import StreamingState
from livecls.training.fine_tuning import get_inherited_values
from livecls.training.packaging import package_network

HOP_SAMPLES = 1280
THRESHOLDS = [0.6] * 9
PHONEME_HEAD = Head(
    name="phonemes",
    activation="ctc",
    labels=["_blank_", "AA", "G", "N", "OW"],
    frames_per_hop=2,
    calibration=Calibration(temperature=0.5, background_bias=1.0),
    thresholds=THRESHOLDS,
    detector=CtcDecoderConfig(),
)
NETWORK_OPTIONS = {
    "coscov": {"bands": 16, "width": 0.25},
    "bcnn": {"bands": 16, "width": 0.25, "pooled_hops": 2},
}
TONE_FREQUENCIES_HZ = {"hum": 300, "whistle": 3000}


def create_card(network, architecture, options, **fields):
    return Card(
        name="constructed",
        architecture=architecture,
        network=options,
        rate_hz=RATE_HZ,
        hop_samples=HOP_SAMPLES,
        window_s=network.window_s,
        warm_up_s=0.32,
        thresholds=THRESHOLDS,
        **fields,
    )


@pytest.fixture(scope="module", params=NETWORK_OPTIONS)
def two_head_model(request):
    """An untrained network with a command head and a phoneme head, and its model file."""
    torch.manual_seed(0)
    options, labels = NETWORK_OPTIONS[request.param], ["_silence_", "_unknown_", "go", "no"]
    network = build_network(request.param, "live", len(labels), options).eval()
    network.add_head(len(PHONEME_HEAD.labels), frames_per_hop=2)
    card = create_card(network, request.param, options, labels=labels)
    return network, package_network(network, replace(card, heads=[*card.heads, PHONEME_HEAD]))


def run_in_chunks(engine, audio, hop_counts):
    chunks = np.split(audio, HOP_SAMPLES * np.cumsum(hop_counts)[:-1])
    steps = list(map(engine.create_stepper(), chunks))
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


def run_exported_example(model_path, output_directory, *arguments):
    assert run_cli("export", "--model", model_path, "--out", output_directory).returncode == 0
    command = [sys.executable, output_directory / "example.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_engines_match_the_network_on_every_head_for_any_chunk_size(two_head_model, device):
    (network, file), audio = two_head_model, load_demo_audio()[: 40 * HOP_SAMPLES]
    expected = run_in_chunks(TorchEngine(file, "cpu"), audio, [40])
    assert {name: array.shape for name, array in expected.items()} == {
        "main": (40, 4),
        "phonemes": (80, 5),
    }
    with torch.no_grad():
        state = StreamingState({})
        features = network.extract_features(torch.tensor(audio), state)
        _, logits = network.compute_head_logits(features, state)
    calibrated = (2 * logits + torch.eye(5)[0]).softmax(-1)
    # Packaging rounds large weight matrices to float16.
    np.testing.assert_allclose(expected["phonemes"], calibrated, atol=2e-3)
    assert np.ptp(expected["phonemes"], axis=0).max() > 0.02
    for engine in (OnnxEngine(file), TorchEngine(file, device)):
        actual = run_in_chunks(engine, audio, [1, 2, 1, 1, 2, 2, 4, 7] * 2)
        assert list(actual) == list(expected)
        for name, probabilities in actual.items():
            np.testing.assert_allclose(probabilities, expected[name], atol=1e-4)


@pytest.mark.parametrize(
    "other_heads",
    [[], [replace(PHONEME_HEAD, frames_per_hop=1)], [replace(PHONEME_HEAD, labels=["_", "AA"])]],
)
def test_heads_that_differ_from_the_graph_or_weights_are_rejected(two_head_model, other_heads):
    _, file = two_head_model
    card = replace(file.card, heads=[file.card.primary_head, *other_heads])
    with pytest.raises(ModelError, match="does not match its graph"):
        OnnxEngine(dataclasses.replace(file, card=card))
    with pytest.raises(ModelError, match="do not match its card"):
        TorchEngine(dataclasses.replace(file, card=card), "cpu")


def test_export_lists_and_verifies_every_head(two_head_model, tmp_path):
    two_head_model[1].write(path := tmp_path / "model.livecls")
    assert run_exported_example(path, tmp_path / "out").endswith("The test vector matches.\n")
    card, test_vector = (
        json.loads((tmp_path / "out" / name).read_text()) for name in ("card.json", "test.json")
    )
    assert [(spec["head"], spec["name"], spec["shape"][1]) for spec in card["outputs"]] == [
        ("main", "probabilities", 4),
        ("phonemes", "probabilities_phonemes", 5),
    ]
    assert card["output"] == card["outputs"][0] and card["output"]["shape"] == ["hops", 4]
    assert all(spec["output"] == f"next_{spec['input'][6:]}" for spec in card["state"])
    assert len(test_vector["probabilities_phonemes"]) == 2 * len(test_vector["probabilities"])


def test_stream_returns_the_primary_head(two_head_model):
    (_, file), audio = two_head_model, load_demo_audio()[: 10 * HOP_SAMPLES]
    result = livecls.Model(file, compute="cpu").stream().feed(audio)
    assert result.probabilities.shape == (10, 4)
    assert result.predictions[-1].cmc[-1] == pytest.approx(1)


def test_fine_tuning_accepts_a_second_head(two_head_model):
    file = two_head_model[1]
    assert get_inherited_values(file)["network"] == file.card.network


def test_paper_preset_rejects_a_second_head():
    with pytest.raises(ModelError, match="only one head"):
        build_network("bcnn", "paper", 3, {}).add_head(5)


def synthesize_tones(is_active):
    """Return noise plus the tones that `is_active`, with shape (hops, tones), selects."""
    times_s = np.arange(len(is_active) * HOP_SAMPLES) / RATE_HZ
    tones = 0.1 * np.sin(2 * np.pi * np.outer(times_s, list(TONE_FREQUENCIES_HZ.values())))
    noise = np.random.default_rng(0).normal(0, 1e-3, len(times_s))
    return (noise + (tones * np.repeat(is_active, HOP_SAMPLES, axis=0)).sum(axis=1)).astype("f")


@pytest.fixture(scope="module")
def sigmoid_model_path(tmp_path_factory):
    """A random backbone whose sigmoid head is fitted to two tones by least squares."""
    torch.manual_seed(0)
    options = {"bands": 16, "linear_head": True, "pooled_hops": 2}
    network = build_network("coscov", "live", 2, options).eval().requires_grad_(False)
    is_active = np.random.default_rng(0).integers(2, size=(60, 2)).repeat(15, axis=0)
    # Mute every fourth segment, because a stream is padded with digital silence.
    is_audible = (np.arange(60) % 4 > 0).repeat(15)
    audio = synthesize_tones(is_active) * is_audible.repeat(HOP_SAMPLES)
    is_active, state = is_active * is_audible[:, None], StreamingState({})
    features = network.extract_features(torch.tensor(audio), state)
    inputs = np.pad(network.compute_embeddings(features, state), ((0, 0), (0, 1)))
    inputs[:, -1] = 1
    solution = torch.tensor(np.linalg.lstsq(inputs, 10.0 * is_active - 5, rcond=1e-3)[0])
    network.head.load_state_dict({"weight": solution[:-1].T, "bias": solution[-1]})
    labels = list(TONE_FREQUENCIES_HZ)
    detector = MultiLabelDetectorConfig(hangover_s=0.5, onset_lag_fraction=0, offset_lag_fraction=0)
    head = Head(activation="sigmoid", labels=labels, thresholds=THRESHOLDS, detector=detector)
    card = create_card(network, "coscov", options, task="sounds", labels=labels, heads=[head])
    package_network(network, card).write(path := tmp_path_factory.mktemp("model") / "tones.livecls")
    return path


@pytest.fixture
def overlapping_tones():
    """A hum from 2 to 6 s, and a whistle from 4 to 8 s."""
    return synthesize_tones(np.repeat([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], 25, axis=0))


def test_cli_reports_overlapping_sounds(sigmoid_model_path, overlapping_tones, tmp_path):
    audio_path = write_audio_file(tmp_path / "tones.wav", overlapping_tones)
    result = run_cli("--model", sigmoid_model_path, "--input", audio_path, "--predictions")
    events, ends = (parse_json_lines(result, line_type) for line_type in ("event", "end"))
    assert extract_labels(events) == extract_labels(ends) == ["hum", "whistle"]
    spans_s = [(end["start_s"], end["end_s"]) for end in ends]
    np.testing.assert_allclose(spans_s, [(2, 6), (4, 8)], atol=0.3)
    for line in parse_json_lines(result, "prediction"):
        first, second = (entry["p"] for entry in line["top"])
        assert line["cmc"] == pytest.approx([first, 1 - (1 - first) * (1 - second)], abs=1e-3)


def test_event_prediction_ranks_both_overlapping_sounds(sigmoid_model_path, overlapping_tones):
    _, event = (
        livecls.load(sigmoid_model_path, compute="cpu").stream().feed(overlapping_tones).events
    )
    first, second = (entry.p for entry in event.prediction.top)
    assert second > 0.9
    assert event.prediction.cmc == pytest.approx([first, 1 - (1 - first) * (1 - second)])


@pytest.mark.parametrize("chunk_samples", [700, 5 * HOP_SAMPLES])
def test_sigmoid_events_are_independent_of_chunk_size(
    sigmoid_model_path, overlapping_tones, chunk_samples
):
    def detect_spans(chunks):
        stream = livecls.load(sigmoid_model_path, compute="cpu").stream()
        results = [*map(stream.feed, chunks), stream.finish()]
        return [(end.label, end.start_s, end.end_s) for result in results for end in result.ends]

    expected = detect_spans([overlapping_tones])
    assert [label for label, *_ in expected] == ["hum", "whistle"]
    boundaries = range(chunk_samples, len(overlapping_tones), chunk_samples)
    assert detect_spans(np.split(overlapping_tones, boundaries)) == expected


@pytest.mark.parametrize("is_present", [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_classify_gives_each_label_its_own_probability(sigmoid_model_path, is_present):
    audio = synthesize_tones(np.repeat([(0, 0), is_present, (0, 0)], 20, axis=0))
    prediction = livecls.load(sigmoid_model_path, compute="cpu").classify(audio, rate_hz=RATE_HZ)
    assert prediction.probabilities == pytest.approx(is_present, abs=0.2)
    assert prediction.cmc[1] == pytest.approx(1 - np.prod(1 - np.array(prediction.probabilities)))


def test_commands_accept_a_sigmoid_model(sigmoid_model_path, overlapping_tones, tmp_path):
    audio_path = write_audio_file(tmp_path / "tones.wav", overlapping_tones)
    (line,) = parse_json_lines(run_cli("classify", "--model", sigmoid_model_path, audio_path))
    assert [entry["p"] > 0.9 for entry in line["top"]] == [True, True]
    (card,) = parse_json_lines(run_cli("models", sigmoid_model_path, "--json"))
    assert (card["format_version"], card["heads"][0]["activation"]) == (2, "sigmoid")
    output = run_exported_example(sigmoid_model_path, tmp_path / "out", audio_path)
    assert [line.split()[2] for line in output.splitlines()] == ["hum", "whistle"]


def test_eval_of_a_sigmoid_model_is_limited_to_clips(sigmoid_model_path, tmp_path):
    for label, is_active in zip(TONE_FREQUENCIES_HZ, np.eye(2), strict=True):
        (directory := tmp_path / "clips" / label).mkdir(parents=True)
        write_audio_file(directory / "clip.wav", synthesize_tones(np.tile(is_active, (20, 1))))
    arguments = "eval", tmp_path / "clips", "--model", sigmoid_model_path, "--json"
    assert "Use --clips-only" in get_error_line(run_cli(*arguments))
    assert parse_json_lines(run_cli(*arguments, "--clips-only"))[0]["accuracy"] == 1


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_onnx_matches_torch_for_a_sigmoid_head(sigmoid_model_path, overlapping_tones, device):
    file = livecls.load(sigmoid_model_path, compute="cpu").file
    onnx_output, torch_output = (
        run_in_chunks(engine, overlapping_tones, [1, 2, 22] * 5)["main"]
        for engine in (OnnxEngine(file), TorchEngine(file, device))
    )
    np.testing.assert_allclose(onnx_output, torch_output, atol=1e-3)
