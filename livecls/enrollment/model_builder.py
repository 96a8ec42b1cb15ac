"""Construction of a model file from enrollment samples and hard negatives."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np

from livecls.arrays import Array, encode_npz
from livecls.audio.dc_offset import remove_dc_offset
from livecls.audio.hashing import compute_content_hash
from livecls.audio.samples import RATE_HZ, Samples, convert_to_pcm
from livecls.enrollment.label_model import LabelTemplate
from livecls.enrollment.merge import find_label_conflict, merge_samples, normalize_labels
from livecls.enrollment.samples import (
    EnrollmentSample,
    pack_samples,
    round_to_storage_precision,
    unpack_samples,
)
from livecls.enrollment.tasks.registry import ENROLLMENT_TASKS
from livecls.enrollment.typed_phrases import merge_phrases, suppress_phrase
from livecls.errors import ModelError, SettingsError
from livecls.inference.blas import limit_blas_threads
from livecls.inference.protocols import EMBEDDINGS_OUTPUT
from livecls.inference.template_engine import ENCODER_PREFIX, open_encoder
from livecls.labels import (
    SILENCE,
    UNKNOWN,
    WILDCARD_LABEL,
    casefold_label,
    resolve_labels,
    validate_user_label,
)
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import DEFAULT_SENSITIVITY, EnrolledLabel
from livecls.model_format.migration import upgrade_card
from livecls.models.templates import TEMPLATE_FRAMES_PER_HOP, Frames, normalize_vectors
from livecls.phrases.card_builder import add_phrases
from livecls.phrases.generator import TemplateGenerator, has_generator
from livecls.phrases.lexicon import Pronunciation
from livecls.phrases.pronunciation import MAX_PHRASE_COUNT

MAX_LABELS = 100
MAX_SAMPLES_PER_LABEL = 1000
MAX_HARD_NEGATIVES = 1000
# Key prefixes in the model file's arrays.
_POSITIVES_PREFIX, _HARD_NEGATIVES_PREFIX = "takes", "mistakes"
_HOPS_PER_STEP = 64
# Audio that scores within this margin below a threshold may exceed it when it is repeated.
_THRESHOLD_MARGIN = 0.06
# Subtracted from the score of a label that is a prefix of another, while speech continues.
_PREFIX_PENALTY = 0.5
_MAX_DESCRIBED_LABELS = 6


class ExtractedSamples(NamedTuple):
    """The samples in one recording, and the span that they cover, in audio samples."""

    samples: list[EnrollmentSample]
    start: int
    end: int


class ModelBuilder:
    """The editable state of an enrolled model. All audio is mono float32 at 16 kHz.

    `file` is an enrolled model or a bundled encoder, which is a model with no labels.
    """

    def __init__(self, file: ModelFile) -> None:
        self._file, self.card, self.task = file, file.card, ENROLLMENT_TASKS[file.card.task]
        with file.open_arrays() as arrays:
            self._encoder_arrays = {
                name: arrays[name] for name in arrays if name.startswith(ENCODER_PREFIX)
            }
            self._stepper = open_encoder(file, self._encoder_arrays).create_stepper()
            self.samples = unpack_samples(_POSITIVES_PREFIX, arrays)
            self._hard_negatives = unpack_samples(_HARD_NEGATIVES_PREFIX, arrays)
        self._background_frames, self._generic_competitors = (
            normalize_vectors(self._encoder_arrays[f"{ENCODER_PREFIX}{name}"].astype(np.float32))
            for name in ("background", "common")
        )
        # To reach the default probability threshold, a score must exceed both its label's floor
        # and every competitor by `_trigger_margin`.
        probability = self.card.thresholds[DEFAULT_SENSITIVITY - 1]
        logit = math.log(probability / (1 - probability))
        self._trigger_margin = self.task.scoring_config.threshold_temperature * logit
        self._separation_margin = self._trigger_margin + self.task.competitor_bias
        self.typed = dict(self.card.typed)
        self._template_cache: dict[str, LabelTemplate] = {}

    @property
    def labels(self) -> dict[str, LabelTemplate]:
        """Templates by label, in enrollment order. Only labels that changed are refitted."""
        samples_by_label: dict[str, list[EnrollmentSample]] = {}
        for sample in self.samples:
            samples_by_label.setdefault(sample.label, []).append(sample)
        with limit_blas_threads():
            self._template_cache = {
                name: cached
                if (cached := self._template_cache.get(name)) and cached.samples == samples
                else LabelTemplate(samples, self.task, self._background_frames)
                for name, samples in samples_by_label.items()
            }
        return self._template_cache

    def resolve_label(self, label: str) -> str:
        """Validate `label`, and return its enrolled spelling if that differs only in case."""
        label = validate_user_label(label)
        key = casefold_label(label)
        return next((name for name in self._list_labels() if casefold_label(name) == key), label)

    def add_typed_phrases(self, pronunciations: Mapping[str, list[Pronunciation]]) -> None:
        """Add each label's phrase. New pronunciations replace its old ones and corrections."""
        resolved = {self.resolve_label(label): row for label, row in pronunciations.items()}
        changed = {
            label: variants
            for label, variants in resolved.items()
            if label not in self.typed or self.typed[label].pronunciations != variants
        }
        if len(self.typed.keys() | changed) > MAX_PHRASE_COUNT:
            raise SettingsError(f"The limit is {MAX_PHRASE_COUNT:,} typed phrases. Remove some.")
        if not changed:
            return
        if not has_generator(self._file):
            raise ModelError(
                f"The encoder of {self.card.name} takes no typed phrases. Teach a new model."
            )
        self.typed = add_phrases(TemplateGenerator(self._file), self.typed, changed)

    def extract_samples(self, label: str, audio: Samples) -> ExtractedSamples:
        """Segment and encode one recording, without adding its samples to the model.

        Raises `AudioError` as `EnrollmentTask.extract_segments` does.
        """
        label, content_hash = self.resolve_label(label), compute_content_hash(convert_to_pcm(audio))
        segments = self.task.extract_segments(remove_dc_offset(audio), self.encode_audio)
        samples = [
            EnrollmentSample(
                label, round_to_storage_precision(frames), content_hash, (end - start) / RATE_HZ
            )
            for frames, start, end in segments
        ]
        return ExtractedSamples(samples, segments[0].start, segments[-1].end)

    def add_samples(self, samples: Iterable[EnrollmentSample]) -> None:
        """Add positive `samples`. Each recording is kept once, under its most recent label."""
        new_samples = list(samples)
        new_keys = set(map(_get_sample_key, new_samples))
        existing_keys = set(map(_get_sample_key, self.samples))
        new_hashes = {sample.content_hash for sample in new_samples}
        combined = [
            sample
            for sample in self.samples
            if sample.content_hash not in new_hashes or _get_sample_key(sample) in new_keys
        ]
        combined += [
            sample for sample in new_samples if _get_sample_key(sample) not in existing_keys
        ]
        check_sample_limits(Counter(sample.label for sample in combined))
        self.samples = combined
        self._hard_negatives = [
            sample for sample in self._hard_negatives if _get_sample_key(sample) not in new_keys
        ]

    def remove_labels(self, names: Iterable[str]) -> None:
        """Remove the samples, typed phrase and hard negatives of each label in `names`."""
        labels = resolve_labels(
            names, self._list_labels(), error_prefix=f"{self.card.name} has no label"
        )
        if WILDCARD_LABEL in labels:
            raise SettingsError(
                f"--remove does not accept {WILDCARD_LABEL!r}. Name each label, or use --overwrite."
            )
        self.typed = {label: row for label, row in self.typed.items() if label not in labels}
        self.samples = [sample for sample in self.samples if sample.label not in labels]
        self._hard_negatives = [
            sample for sample in self._hard_negatives if sample.label not in labels
        ]

    def add_hard_negatives(
        self, audio: Samples, *, only_label: str | None = None, margin: float = _THRESHOLD_MARGIN
    ) -> dict[str, bool]:
        """Add the parts of `audio` that score above a threshold minus `margin` as hard negatives.

        Applies to `only_label`, or to every label if that is None. Returns, for each label that
        matched, whether all matches are now suppressed. A match is not suppressed if that would
        also suppress the label's own samples.
        """
        content_hash = compute_content_hash(convert_to_pcm(audio))
        frames = round_to_storage_precision(
            self.task.encode_recording(remove_dc_offset(audio), self.encode_audio)
        )
        existing_keys, labels = set(map(_get_sample_key, self._hard_negatives)), self.labels
        is_suppressed = {}
        for name in labels.keys() & {only_label} if only_label else labels:
            label = labels[name]
            min_score = label.compute_threshold(len(labels)) - margin
            if only_label:  # The event did trigger, possibly at a non-default sensitivity.
                peak_score = self.task.compute_peak_score(label.template, frames)
                min_score = min(min_score, peak_score - 0.01)
            matches = self.task.find_hard_negatives(label.template, frames, min_score)
            separable_matches = [
                match
                for match in matches
                if label.is_separable_from(match, margin=self._separation_margin)
            ]
            if matches:
                is_suppressed[name] = len(separable_matches) == len(matches)
            if (content_hash, name) not in existing_keys:
                self._hard_negatives += [
                    EnrollmentSample(name, match, content_hash, 0.0) for match in separable_matches
                ]
        _check_hard_negative_limit(self._hard_negatives)
        hop_frames = frames[::TEMPLATE_FRAMES_PER_HOP]
        for name, is_separable in self._raise_typed_thresholds(hop_frames, only_label).items():
            is_suppressed[name] = is_separable and is_suppressed.get(name, True)
        return is_suppressed

    def has_same_encoder(self, other: "ModelBuilder") -> bool:
        """Whether `other` has an identical encoder, so that their embeddings are comparable."""
        arrays, other_arrays = self._encoder_arrays, other._encoder_arrays
        return (
            self._file.graph == other._file.graph
            and arrays.keys() == other_arrays.keys()
            and all(np.array_equal(array, other_arrays[name]) for name, array in arrays.items())
        )

    def merge_changes(self, saved: "ModelBuilder", base: ModelFile | None) -> None:
        """Include another writer's changes, from the common ancestor `base` to `saved`."""
        base_samples, base_negatives = list[EnrollmentSample](), list[EnrollmentSample]()
        if base:
            with base.open_arrays() as arrays:
                base_samples = unpack_samples(_POSITIVES_PREFIX, arrays)
                base_negatives = unpack_samples(_HARD_NEGATIVES_PREFIX, arrays)
        samples = merge_samples(base_samples, self.samples, saved.samples)
        self.typed = merge_phrases(base.card.typed if base else {}, self.typed, saved.typed)
        samples = normalize_labels(samples, [*self.typed, *(sample.label for sample in samples)])
        hard_negatives = merge_samples(base_negatives, self._hard_negatives, saved._hard_negatives)
        hard_negatives = normalize_labels(hard_negatives, [sample.label for sample in samples])
        if conflict := find_label_conflict(samples):
            raise ModelError(
                f"Another process added a recording to {self.card.name} as {conflict[0]!r} that "
                f"is given here as {conflict[1]!r}. Run the command again to relabel it."
            )
        check_sample_limits(Counter(sample.label for sample in samples))
        _check_hard_negative_limit(hard_negatives)
        self.samples, self._hard_negatives = samples, hard_negatives

    def encode_audio(self, audio: Samples) -> Frames:
        """Run the encoder on a whole number of hops. This is an `EncodeFunction`."""
        self._stepper.reset()
        step_samples = _HOPS_PER_STEP * self.card.hop_samples
        offsets = range(0, len(audio), step_samples)
        return np.vstack(
            [
                self._stepper(audio[offset : offset + step_samples])[EMBEDDINGS_OUTPUT]
                for offset in offsets
            ]
        )

    def build_model_file(self) -> ModelFile:
        """Return a model file with the encoder, scoring rules, samples and an updated card."""
        labels = self.labels
        if not (names := [*(name for name in labels if name not in self.typed), *self.typed]):
            raise SettingsError(
                f"{self.card.name} would have no label left. To delete it, run "
                "`livecls models NAME --remove`."
            )
        thresholds = {name: label.compute_threshold(len(labels)) for name, label in labels.items()}
        arrays = self._encoder_arrays | (
            self._build_scoring_rules(labels, thresholds) if labels else {}
        )
        arrays |= pack_samples(_POSITIVES_PREFIX, self.samples)
        arrays |= pack_samples(_HARD_NEGATIVES_PREFIX, self._hard_negatives)
        label_summary = ", ".join(names[:_MAX_DESCRIBED_LABELS])
        label_summary += ", ..." * (len(names) > _MAX_DESCRIBED_LABELS)
        card = msgspec.structs.replace(
            upgrade_card(self.card),
            description=f"Taught {self.task.display_noun}s: {label_summary}",
            labels=[SILENCE, UNKNOWN, *names],
            typed=dict(self.typed),
            taught={
                name: self._build_card_entry(name, label, thresholds[name])
                for name, label in labels.items()
            },
        )
        content_hashes = {sample.content_hash for sample in self.samples + self._hard_negatives}
        return replace(
            self._file,
            card=card,
            arrays=encode_npz(arrays),
            training_hashes=b"".join(sorted(content_hashes)),
        )

    def _list_labels(self) -> list[str]:
        return [*self.typed, *(sample.label for sample in self.samples)]

    def _raise_typed_thresholds(self, frames: Frames, only_label: str | None) -> dict[str, bool]:
        """Return, for each typed phrase that matches `frames`, whether it is now suppressed."""
        if not (names := [name for name in self.typed if only_label in (None, name)]):
            return {}
        generator, is_suppressed = TemplateGenerator(self._file), {}
        for name in names:
            if (phrase := suppress_phrase(self.typed[name], generator, frames)) != self.typed[name]:
                self.typed[name], is_suppressed[name] = phrase or self.typed[name], bool(phrase)
        return is_suppressed

    def _build_card_entry(self, name: str, label: LabelTemplate, threshold: float) -> EnrolledLabel:
        return EnrolledLabel(
            len(label.samples),
            round(median(sample.duration_s for sample in label.samples), 2),
            len({sample.content_hash for sample in self._hard_negatives if sample.label == name}),
            float(f"{min(label.estimate_false_positive_rate(threshold), 100):.2g}"),
        )

    def _build_scoring_rules(
        self, labels: dict[str, LabelTemplate], thresholds: dict[str, float]
    ) -> dict[str, Array]:
        """Return the arrays that `ScoringRules` loads."""
        task = self.task
        # (competitors, labels). A bias of -inf disables the competitor for that label.
        competitor_biases = [
            [task.competitor_bias if sample.label == name else -np.inf for name in labels]
            for sample in self._hard_negatives
        ]
        # Generic speech and music compete with every label that is not itself speech or music.
        competitor_biases += [
            [
                task.competitor_bias
                if label.is_separable_from(competitor[None], margin=self._separation_margin)
                else -np.inf
                for label in labels.values()
            ]
            for competitor in self._generic_competitors
        ]
        is_prefix = [
            any(
                task.is_prefix(label.template, other.template, thresholds[name] - _THRESHOLD_MARGIN)
                for other in labels.values()
                if len(other.template) > len(label.template)
            )
            for name, label in labels.items()
        ]
        templates = [
            *(label.template for label in labels.values()),
            *(sample.frames for sample in self._hard_negatives),
            *self._generic_competitors[:, None],
        ]
        threshold_array = np.array(list(thresholds.values()), np.float32)
        return {
            "rules.manner": np.array(task.scoring_config),
            "rules.frames": np.concatenate(templates).astype(np.float16),
            "rules.lengths": np.array([len(template) for template in templates]),
            "rules.floors": threshold_array - np.float32(self._trigger_margin),
            "rules.haste": np.array(is_prefix, np.float32) * np.float32(_PREFIX_PENALTY),
            "rules.handicaps": np.array(competitor_biases, np.float32).reshape(-1, len(labels)),
        }


def check_sample_limits(counts_by_label: Mapping[str, int]) -> None:
    """Raise `SettingsError` if `MAX_LABELS` or `MAX_SAMPLES_PER_LABEL` is exceeded."""
    if len(counts_by_label) > MAX_LABELS:
        raise SettingsError(
            f"A taught model supports at most {MAX_LABELS} labels, got {len(counts_by_label)}. "
            "Split them between models, or use `livecls train`."
        )
    for label, sample_count in counts_by_label.items():
        if sample_count > MAX_SAMPLES_PER_LABEL:
            raise SettingsError(
                f"A label supports at most {MAX_SAMPLES_PER_LABEL} samples, got {sample_count} for "
                f"{label!r}. Give fewer, or use `livecls train`."
            )


def _check_hard_negative_limit(hard_negatives: Sequence[EnrollmentSample]) -> None:
    if len(hard_negatives) > MAX_HARD_NEGATIVES:
        raise SettingsError(
            f"A taught model supports at most {MAX_HARD_NEGATIVES} hard negatives, got "
            f"{len(hard_negatives)}. Give less audio to --wrong, or record better examples."
        )


def _get_sample_key(sample: EnrollmentSample) -> tuple[bytes, str]:
    return sample.content_hash, sample.label
