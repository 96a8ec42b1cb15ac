"""Training from a recipe to a model file, end to end, on a synthetic dataset of tones."""

import json

import numpy as np
import pytest
from helpers import (
    RATE_HZ,
    compose_speech,
    extract_labels,
    generate_noise_floor,
    get_error_line,
    parse_json_lines,
    run_cli,
    write_audio_file,
)
from scipy import signal
from tones import FREQUENCIES_HZ, generate_tone

import livecls
from livecls.augmentation.acoustics import add_reverberation, compute_rms
from livecls.datasets.corpus import Clip
from livecls.datasets.recipe_datasets import list_dataset_files, read_recipe
from livecls.datasets.specification import DatasetConfig
from livecls.errors import SettingsError
from livecls.evaluation.conditions import Annotation, TrialSegment
from livecls.evaluation.scoring import Trial

SPEAKERS_BY_SPLIT = {"train": ["a", "b"], "tune": ["c"], "report": ["d"]}
RECIPE_TOML = """
name = "tones"
architecture = "vqccm"
labels = ["low", "high"]
data = "sets.toml"
[training]
steps = 260
batch_size = 4
"""


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("tones"), np.random.default_rng(0)
    for speaker in "abcd":
        for label, frequency_hz in FREQUENCIES_HZ.items():
            for index in range(4):
                samples = np.pad(generate_tone(frequency_hz * rng.uniform(0.95, 1.05)), 4000)
                write_audio_file(directory / "words" / label / f"{speaker}_{index}.wav", samples)
        tones = [generate_tone(frequency_hz, 0.1) for frequency_hz in rng.uniform(800, 1500, 60)]
        write_audio_file(directory / "speech" / "all" / f"{speaker}_0.wav", np.concatenate(tones))
        for role in ("music", "sounds", "noise"):
            noise = rng.normal(0, 0.05, RATE_HZ)
            write_audio_file(directory / role / "all" / f"{speaker}_0.wav", noise)
    (directory / "recipe.toml").write_text(RECIPE_TOML)
    (directory / "phonemes.txt").write_text("low L OW\nhigh HH AY\n")
    (directory / "speakers.toml").write_text(
        "".join(f"{split} = {json.dumps(names)}\n" for split, names in SPEAKERS_BY_SPLIT.items())
    )
    (directory / "sets.toml").write_text(
        "".join(
            f'[[sets]]\nname = "{role}"\nrole = "{role}"\nfiles = "{role}/*/*.wav"\n'
            'group = "/(.)_"\nlists = "speakers.toml"\nphonemes = "phonemes.txt"\n'
            for role in ("words", "speech", "music", "sounds", "noise")
        )
    )
    return directory


def score_audio(model, audio, *annotations):
    return Trial(model, [TrialSegment(audio, list(annotations))]).score_detections()


def list_base_model_steps(model_path):
    return [training["steps"] for training in livecls.load(model_path).card.recipe["earlier"]]


def test_trained_model_supports_detection_evaluation_and_fine_tuning(data_directory, tmp_path):
    model_path = tmp_path / "my tones.livecls"
    data_flags = [data_directory, "--recipe", data_directory / "recipe.toml"]
    result = run_cli("train", *data_flags, "--out", model_path)
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout.decode().endswith(f"livecls --model '{model_path}'\n")

    audio = compose_speech(generate_tone(2500), generate_tone(1100), generate_tone(400))
    audio_path = write_audio_file(tmp_path / "input.wav", audio)
    events = parse_json_lines(run_cli("--model", model_path, "--input", audio_path))
    assert extract_labels(events) == ["high", "low"]

    eval_flags = ["--model", model_path, "--json"]
    (recipe_results,) = parse_json_lines(run_cli("eval", *data_flags, *eval_flags))
    assert recipe_results["cmc"] == livecls.load(model_path).card.results.cmc
    assert recipe_results["catches"]["clean"]["caught"] == 8
    (layout_results,) = parse_json_lines(run_cli("eval", data_directory / "words", *eval_flags))
    assert layout_results["classes"]["low"]["total"] == 4
    assert str(tmp_path.parent).encode() not in model_path.read_bytes()
    assert b"site-packages" not in model_path.read_bytes()
    assert "--overwrite" in get_error_line(run_cli("train", *data_flags, "--out", model_path))

    # Two steps from a random initialization would detect no tone.
    fine_tuned_path = tmp_path / "fine_tuned.livecls"
    train_command = ["train", *data_flags, "--out", fine_tuned_path]
    fine_tune_command = [*train_command, "--start-from", model_path, "--steps", 2]
    error_line = get_error_line(run_cli(*fine_tune_command, "--set", "bands=32"))
    assert "bands must be" in error_line
    assert run_cli(*fine_tune_command).returncode == 0
    assert list_base_model_steps(fine_tuned_path) == [260]
    assert livecls.load(fine_tuned_path).card.results.catches["clean"].caught >= 6
    in_place_flags = ["--start-from", fine_tuned_path, "--steps", 1, "--overwrite"]
    (recipe_path := data_directory / "distillation.toml").write_text(
        f"{RECIPE_TOML}phoneme_weight = 0.5\nteacher = '{model_path}'\noptimiser = 'muon'\n"
        "[network]\nwidth = 1.25\n"
    )
    result = run_cli(*train_command, *in_place_flags, "--recipe", recipe_path)
    assert result.returncode == 0, result.stderr.decode()
    heads = livecls.load(fine_tuned_path).card.heads
    assert [head.activation for head in heads] == ["softmax", "ctc"]
    assert list_base_model_steps(fine_tuned_path) == [260, 2]


def test_missing_dataset_is_reported_before_training(tmp_path):
    result = run_cli("train", tmp_path, "--recipe", "vqccm-keywords", cwd=tmp_path)
    assert "speech_commands" in get_error_line(result)


def test_bundled_splits_are_disjoint_by_speaker_and_recording(tmp_path):
    datasets = [dataset for dataset in read_recipe("vqccm-keywords")[1] if dataset.lists]
    assert len(datasets) == 13
    for dataset in datasets:
        dataset.files, dataset.transcripts = "*", None
        (tmp_path / "any").touch()
        assert list_dataset_files(dataset, "train", tmp_path) == []
    (tmp_path / "twice.toml").write_text('train = ["a"]\nreport = ["a"]')
    dataset.lists = str(tmp_path / "twice.toml")
    with pytest.raises(SettingsError, match="twice"):
        list_dataset_files(dataset, "train", tmp_path)


def test_transcript_filter_excludes_files_from_train_split_only(tmp_path):
    for stem in "abc":
        (tmp_path / f"{stem}.wav").touch()
    (tmp_path / "transcripts.txt").write_text("a\tYES SIR\r\n\nb EYES\n", "utf-8-sig")
    options = {"files": "*.wav", "transcripts": "*.txt", "without": r"\bYES\b"}
    for split, expected_stems in ("train", "bc"), ("report", "abc"):
        dataset = DatasetConfig("sentences", "speech", split=split, **options)
        paths = list_dataset_files(dataset, split, tmp_path)
        assert "".join(path.stem for path in paths) == expected_stems


def test_repeated_keyword_requires_one_event_per_annotation(model):
    annotations = Annotation("yes", 1.0, 1.5), Annotation("yes", 2.5, 3.2)
    for words, expected_true_positives in (["yes"], 0), (["yes", "yes"], 1):
        audio = compose_speech(*words, generate_noise_floor(2))
        assert score_audio(model, audio, *annotations).caught == expected_true_positives
    scores = score_audio(model, compose_speech("yes", "yes"), Annotation("yes", 1.0, 3.2))
    assert scores.repeated == 1


def test_true_positive_requires_matching_label_and_time(model):
    def count_correct_and_substituted(annotation):
        scores = score_audio(model, compose_speech("yes", pause_s=3), annotation)
        return scores.caught, scores.wrong

    assert count_correct_and_substituted(Annotation("yes", 1.0, 1.5)) == (1, 0)
    assert count_correct_and_substituted(Annotation("no", 1.0, 1.5)) == (0, 1)
    assert count_correct_and_substituted(Annotation("yes", 0.1, 0.4)) == (0, 0)
    assert count_correct_and_substituted(Annotation("yes", 2.5, 3.0)) == (0, 0)


@pytest.mark.parametrize("sample_count", [1, 7, 7999, 16_001, 102_400, 333_333])
def test_reverberation_matches_fftconvolve(sample_count):
    rng = np.random.default_rng(sample_count)
    dry_audio = rng.normal(size=sample_count).astype(np.float32)
    rir = rng.integers(-99, 99, 8000, np.int16)
    rir[0] = 999
    convolved = signal.fftconvolve(dry_audio, rir)[:sample_count]
    expected = convolved * compute_rms(dry_audio) / compute_rms(convolved)
    actual = add_reverberation(dry_audio, Clip("rir", rir, 0, 0))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
