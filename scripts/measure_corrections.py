"""Measure how often a corrected mistake stops, and how many true events the corrections cost.

python scripts/measure_corrections.py DATA_DIRECTORY --task sounds --split report

Each recording is played twice, at different levels and in different noise. Every mistake of the
first pass is marked wrong, and the second pass is scored. `--split tune` sweeps the threshold.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import livecls
from livecls import paths
from livecls.audio.decode import read_clip
from livecls.audio.file_search import is_audio_file
from livecls.audio.samples import RATE_HZ, Samples
from livecls.corrections.examples import MIN_SIMILARITY, ExampleBuilder
from livecls.datasets.public_datasets import read_speech_commands
from livecls.detection.thresholds import Thresholds
from livecls.detection.tracker import EventTracker
from livecls.errors import AudioError
from livecls.runtime.example_matcher import ExampleMatcher
from livecls.runtime.model_runner import ModelRunner
from livecls.runtime.stream import StreamGroup

GAIN_RANGE_DB, SNR_RANGE_DB, PADDING_S, CLIP_MARGIN_S = (-15, 0), (15, 30), 1.0, 0.7
SENSITIVITY = 9  # The default makes too few mistakes to count.
COMMAND_STRIDE = 4  # Mistakes are rare, so all other words are used, and only some commands.


class Recording(NamedTuple):
    path: Path
    label: str
    source: str  # The source recording of a sound, or the speaker and word.


class Detection(NamedTuple):
    recording: Recording
    label: str
    query: Samples
    clip: Samples

    @property
    def is_true(self) -> bool:
        return self.label == self.recording.label


def list_sounds(data_directory: Path, split: str) -> list[Recording]:
    with (data_directory / "esc50/meta/esc50.csv").open() as file:
        return [
            Recording(data_directory / "esc50/audio" / row["filename"], row["category"], source)
            for row in csv.DictReader(file)
            if row["fold"] == {"tune": "4", "report": "5"}[split] and (source := row["src_file"])
        ]


def list_words(data_directory: Path, split: str, commands: list[str]) -> list[Recording]:
    """Return the words of half of Speech Commands' validation speakers."""
    recordings = []
    for name in ("speech_commands", "speech_commands_more"):
        for index, entry in enumerate(read_speech_commands(data_directory / name).entries):
            if entry.split != "tune" or "_nohash_" not in entry.path.name:
                continue
            word, speaker = entry.path.parent.name, entry.path.name.partition("_")[0]
            is_selected = int(speaker, 16) % 2 == (split == "report")
            if is_selected and (word not in commands or index % COMMAND_STRIDE == 0):
                recordings.append(Recording(entry.path, word, speaker + word))
    return recordings


def detect_events(model, recordings, noises, rng) -> list[Detection]:
    """Play each recording at a random gain in one of `noises`, through the uncorrected model."""
    detections, queries, thresholds = [], [], Thresholds(sensitivity=SENSITIVITY)
    runner = ModelRunner(
        model.card,
        model.engine.create_stepper(),
        thresholds=thresholds,
        top_k=1,
        find_example=lambda _task, _label, audio: queries.append(audio.copy()),
    )
    for recording in recordings:
        samples = read_clip(recording.path, rate_hz=RATE_HZ)
        audio = np.pad(samples, round(PADDING_S * RATE_HZ))
        noise = noises[rng.integers(len(noises))]
        noise = np.resize(noise[rng.integers(len(noise) // 2) :][: len(audio)], len(audio))
        noise_level = samples.std() * 10 ** (-rng.uniform(*SNR_RANGE_DB) / 20)
        audio = audio + noise * noise_level / (noise.std() + 1e-9)
        audio = (audio * 10 ** (rng.uniform(*GAIN_RANGE_DB) / 20)).astype(np.float32)
        queries.clear()
        _, changes = StreamGroup([runner], EventTracker(), rate_hz=RATE_HZ).finish(audio)
        end_times_s = {end.id: end.end_s for end in changes.ends}
        for event, query in zip(changes.events, queries, strict=True):
            start_s = max(0, event.start_s - CLIP_MARGIN_S)
            end_s = max(end_times_s.get(event.id, 0) + CLIP_MARGIN_S, event.at_s + 0.25)
            clip = audio[round(start_s * RATE_HZ) : round(end_s * RATE_HZ)]
            detections.append(Detection(recording, event.label, query, clip))
    return detections


def build_examples(task, detections):
    builder, examples = ExampleBuilder(task), []
    for detection in detections:
        true_label = detection.label if detection.is_true else None
        try:
            example = builder.build_example("", detection.label, true_label, detection.clip)
        except AudioError:
            continue
        examples.append((detection.recording, example))
    return examples


def compute_similarities(task, detections, examples, is_included) -> np.ndarray:
    """Return each detection's similarity to its nearest example, or -1 if that was right."""
    similarities, encoders = [], {}
    for detection in detections:
        matcher = ExampleMatcher(
            example
            for recording, example in examples
            if example.label == detection.label and is_included(detection, recording, example)
        )
        matcher._encoders = encoders  # Opening an encoder takes longer than a search.
        margin, example = matcher.find_nearest_example(task, detection.label, detection.query)
        is_mistake = example and not example.true_label
        similarities.append(margin + example.min_similarity if is_mistake else -1)
    return np.array(similarities)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--task", choices=("sounds", "keywords"), default="sounds")
    parser.add_argument("--split", choices=("tune", "report"), default="report")
    parser.add_argument("--music", type=Path, help="take the mistakes from this music directory")
    options = parser.parse_args()
    task, directory, rng = options.task, options.data_directory, np.random.default_rng(0)
    model = livecls.load(task=task, compute="cpu")
    recordings = (
        list_sounds(directory, options.split)
        if task == "sounds"
        else list_words(directory, options.split, model.labels)
    )
    noise_paths = sorted((directory / "speech_commands/_background_noise_").glob("*.wav"))
    noises = [read_clip(path, rate_hz=RATE_HZ) for path in noise_paths if "miaow" not in path.name]
    music_paths = filter(is_audio_file, sorted(options.music.rglob("*"))) if options.music else ()
    music = [Recording(path, "music", str(path)) for path in music_paths]
    first = detect_events(model, music or recordings, noises[::2], rng)
    second = detect_events(model, music + recordings, noises[1::2], rng)
    examples = build_examples(task, first)
    mistakes = {(event.recording, event.label) for event in first if not event.is_true}
    print(
        f"{model.name}: {len(music + recordings)} recordings, {len(mistakes)} mistakes marked wrong"
    )
    repeats = [event for event in second if (event.recording, event.label) in mistakes]
    other_takes = [
        event
        for event in second
        for recording, label in mistakes
        if (recording.source, label) == (event.recording.source, event.label)
        and recording != event.recording
    ]
    other_takes = list({id(event): event for event in other_takes}.values())
    true_events = [event for event in second if event.is_true]
    measures = {
        "stopped, same recording": (repeats, lambda _, __, example: not example.true_label),
        "stopped, another take of the source": (
            other_takes,
            lambda event, recording, example: (
                not example.true_label and recording != event.recording
            ),
        ),
        "true events lost": (true_events, lambda _, __, example: not example.true_label),
        "stopped, same recording, with right verdicts": (repeats, lambda *_: True),
        "true events lost, with right verdicts on other sources": (
            true_events,
            lambda event, recording, example: (
                not example.true_label or recording.source != event.recording.source
            ),
        ),
    }
    is_tuning = options.split == "tune"
    thresholds = np.arange(0.6, 0.96, 0.05) if is_tuning else [MIN_SIMILARITY[task]]
    print("min_similarity:", *(f"{threshold:.2f}" for threshold in thresholds))
    for name, (detections, is_included) in measures.items():
        start_s = time.process_time()
        similarities = compute_similarities(task, detections, examples, is_included)
        mean_ms = 1000 * (time.process_time() - start_s) / max(1, len(detections))
        counts = (int((similarities >= threshold).sum()) for threshold in thresholds)
        print(f"{name}:", *counts, f"of {len(detections)} ({mean_ms:.0f} ms of CPU each)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store_directory:
        paths.get_user_corrections_directory = lambda: Path(store_directory)
        main()
