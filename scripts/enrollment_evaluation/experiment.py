"""Repeated enrollment from random draws of samples, with the metrics of each draw."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import mean

import numpy as np

import livecls
from livecls import paths
from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.datasets.cache import compute_files_digest, load_clips
from livecls.datasets.corpus import Clip, Corpus
from livecls.datasets.recipe_datasets import load_recipe_corpus, read_recipe
from livecls.datasets.specification import Role, Split
from livecls.evaluation.conditions import TrialSegment
from livecls.evaluation.scoring import Trial
from livecls.labels import is_background
from livecls.runtime.model import Model

SAMPLES_PER_LABEL = 5
_BENCHMARK_HOPS, _BENCHMARK_ROUNDS = 750, 9


class Experiment:
    """Loads one split of the data, enrolls models and accumulates their metrics by name."""

    def __init__(self, data_directory: Path, split: Split, output_directory: Path) -> None:
        self.split, self.rng = split, np.random.default_rng(0)
        self._data_directory, self._output_directory = data_directory, output_directory
        self._metrics: dict[str, list[float]] = defaultdict(list)

    def load_matching_clips(self, pattern: str, label: str) -> list[Clip]:
        """Load the readable files that match the glob `pattern` as clips of `label`."""
        files = sorted(self._data_directory.glob(pattern))
        cache_stem = paths.get_user_cache_directory() / compute_files_digest(files)
        return list(filter(None, load_clips(files, [label] * len(files), cache_stem, title=label)))

    def load_corpus(self, recipe: str, *roles: Role) -> Corpus:
        """Load this split of the datasets that have one of `roles` in the bundled `recipe`."""
        datasets = [
            dataset
            for dataset in read_recipe(recipe)[1]
            if dataset.role in roles
            and not dataset.negatives_only
            and dataset.name != "speech_commands_more"
        ]
        return load_recipe_corpus(
            datasets,
            self.split,
            data_directory=self._data_directory,
            cache_directory=paths.get_user_cache_directory(),
        )

    def split_clips(self, clips: Sequence[Clip]) -> tuple[list[Clip], list[Clip]]:
        """Split `clips` at random into `SAMPLES_PER_LABEL` enrollment clips and the test clips."""
        shuffled = [clips[index] for index in self.rng.permutation(len(clips))]
        return shuffled[:SAMPLES_PER_LABEL], shuffled[SAMPLES_PER_LABEL:]

    def enroll_model(self, clips_by_label: Mapping[str, Iterable[Clip]], task: str) -> Model:
        """Enroll with task inference, and again with `task` if the inferred task differs."""
        examples = {label: [clip.pcm for clip in clips] for label, clips in clips_by_label.items()}
        output_path = self._output_directory / "model.livecls"
        options = {"out": output_path, "overwrite": True, "on_warning": lambda _: None}
        start_s = time.process_time()
        model = livecls.teach("measured", examples, **options)
        self.record_metric("enrollment CPU time, s", time.process_time() - start_s)
        self.record_metric("task inference accuracy, %", 100 * (model.card.task == task))
        if model.card.task != task:
            model = livecls.teach("measured", examples, task=task, **options)
        return model

    def measure_accuracy(self, model: Model, clips: Iterable[Clip]) -> None:
        """Record top-1 accuracy on `clips`, with and without the background labels."""
        is_correct, is_correct_closed_set = [], []
        for clip in clips:
            ranking = model.classify(clip.pcm, rate_hz=RATE_HZ, top_k=len(model.labels)).top
            foreground_label = next(label for label, _ in ranking if not is_background(label))
            is_correct.append(ranking[0].label == clip.label)
            is_correct_closed_set.append(foreground_label == clip.label)
        self.record_metric("accuracy, %", 100 * mean(is_correct))
        self.record_metric("closed-set accuracy, %", 100 * mean(is_correct_closed_set))

    def measure_recall(
        self, condition: str, model: Model, segments: Iterable[TrialSegment]
    ) -> None:
        """Record streaming recall and median detection delay on `segments`."""
        detections = Trial(model, segments).score_detections()
        self.record_metric(f"recall, {condition}, %", 100 * detections.caught / detections.total)
        self.record_metric(f"delay, {condition}, s", detections.median_delay_s)

    def measure_false_positives(self, condition: str, model: Model, clips: Iterable[Clip]) -> None:
        """Record the false positives per hour on the negative `clips`."""
        segments = (TrialSegment(clip.get_samples()) for clip in clips)
        result = Trial(model, segments).count_false_positives()
        self.record_metric(
            f"false positives per hour, {result.hours:.2f} h of {condition}",
            result.events / result.hours,
        )

    def record_estimated_rate(self, model: Model) -> None:
        """Record the total false positive rate that the card of `model` estimates."""
        total_rate = sum(label.false_alarms for label in model.card.taught.values())
        self.record_metric("estimated false positive rate", total_rate)

    def measure_cpu_time(self, model: Model, clips: Sequence[Clip]) -> None:
        """Record CPU time, one hop per call, relative to interleaved runs of the bundled models."""
        audio = np.concatenate([clip.pcm for clip in clips[:50]])
        hops = np.resize(audio, (_BENCHMARK_HOPS, HOP_SAMPLES))
        baselines = {name: livecls.load(name, compute="cpu") for name in ("vqccm", "bcnn")}

        def time_model(timed_model: Model) -> float:
            stream, start_s = timed_model.stream(), time.process_time()
            for hop in hops:
                stream.feed(hop)
            return time.process_time() - start_s

        for _ in range(_BENCHMARK_ROUNDS):
            cpu_time_s = time_model(model)
            for name, baseline in baselines.items():
                self.record_metric(
                    f"CPU time for {len(model.card.taught)} labels, relative to {name}",
                    cpu_time_s / time_model(baseline),
                )

    def record_metric(self, name: str, value: float) -> None:
        """Append one draw's `value` to the metric `name`."""
        self._metrics[name].append(value)

    def print_metrics(self, title: str) -> None:
        """Print the mean, range and draw count of each metric."""
        print(f"\n{title}: mean, (min to max), draw count")
        for name, values in self._metrics.items():
            value_range = f"({min(values):.2f} to {max(values):.2f})"
            print(f"  {name}: {mean(values):.2f} {value_range} {len(values)}")
        sys.stdout.flush()


def get_read_speech(corpus: Corpus) -> list[Clip]:
    """Return the LibriSpeech clips of `corpus`."""
    datasets = corpus.get_datasets("speech")
    return [clip for dataset, clips in datasets for clip in clips if "libri" in dataset.name]
