"""The state machine of interactive enrollment from a microphone, independent of the UI."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from livecls.audio.samples import RATE_HZ, Samples
from livecls.enrollment.model_builder import ModelBuilder
from livecls.enrollment.samples import EnrollmentSample
from livecls.enrollment.segmenter import UtteranceSegmenter
from livecls.enrollment.storage import ModelStore
from livecls.enrollment.validation import (
    OUTLIER_WARNING,
    find_outliers,
    get_label_warnings,
    get_level_warning,
)
from livecls.errors import AudioError
from livecls.runtime.model import Model

type Stage = Literal["model", "task", "label", "recording", "review", "background", "done"]

DEFAULT_SAMPLE_COUNT = 5
SCENE_DURATION_S = 30
BACKGROUND_DURATION_S = 5
_KEY_CLICK_SAMPLES = round(0.25 * RATE_HZ)
_BACKGROUND_SCORE_MARGIN = 0.07
_IDLE_HINT_SAMPLES = 12 * RATE_HZ


@dataclass
class RecordedSample:
    """One recording, whose `samples` cover `audio[start:end]`.

    `audio` is kept only for display, until the label is saved or discarded.
    """

    audio: Samples
    start: int
    end: int
    samples: list[EnrollmentSample]
    level_warning: str | None
    is_outlier: bool = False

    @property
    def warning(self) -> str | None:
        """The level warning, else the outlier warning, else None."""
        return self.level_warning or (OUTLIER_WARNING if self.is_outlier else None)


class EnrollmentWorkflow:
    """Selects a model and task, records and reviews each label, then samples background noise.

    A command method that raises `LiveclsError` leaves the state unchanged.
    """

    store: ModelStore
    builder: ModelBuilder
    stage: Stage
    warnings: list[str]
    _buffered_blocks: list[Samples]
    _idle_sample_count: int
    _skip_sample_count: int  # Input to discard after a key press, to exclude the key's click.

    def __init__(
        self,
        store: ModelStore | None = None,
        task: str | None = None,
        *,
        suggested_model: Model | None = None,
    ) -> None:
        """Without `store`, start by asking for a name, which defaults to `suggested_model`'s."""
        self.suggested_model = suggested_model
        self.label = ""
        self.recordings: list[RecordedSample | None] = []  # None is a pending recording.
        self.model: Model | None = None  # The most recently saved model.
        self._samples_before_label: list[EnrollmentSample] = []
        self._enter_stage("model")
        if store:
            self.open_store(store, task)

    @property
    def buffered_s(self) -> float:
        """The duration of the scene or background recording in progress."""
        return sum(map(len, self._buffered_blocks)) / RATE_HZ

    @property
    def is_scene_task(self) -> bool:
        """Whether recordings have a fixed duration instead of being endpointed."""
        return self.builder.task.is_ambient

    def set_model_name(self, name: str) -> None:
        """Open the model `name`. The name of `suggested_model` resolves to that model's path."""
        model = self.suggested_model
        self.open_store(ModelStore(name, model.path if model and name == model.name else None))

    def open_store(self, store: ModelStore, task: str | None = None) -> None:
        """Use `store`, and ask for the task unless `task` or the existing model defines it."""
        self.store = store
        if task := task or store.existing_task:
            self.select_task(task)
        else:
            self._enter_stage("task")

    def select_task(self, task: str) -> None:
        """Create the builder for `task` and ask for the first label."""
        self.builder = self.store.create_builder(task)
        self._enter_stage("label")

    def start_label(self, label: str) -> None:
        """Start recording samples of `label`."""
        self.label = self.builder.resolve_label(label)
        self._samples_before_label = self.builder.samples
        self.recordings = [None] * (1 if self.is_scene_task else DEFAULT_SAMPLE_COUNT)
        self._apply_recordings()

    def redo_recording(self, index: int) -> None:
        """Make the recording at `index` pending again."""
        self.recordings[index] = None
        self._apply_recordings()

    def delete_recording(self, index: int) -> None:
        """Delete the recording at `index`. Deleting the only one leaves a pending recording."""
        del self.recordings[index]
        self.recordings = self.recordings or [None]
        self._apply_recordings()

    def add_recording(self) -> None:
        """Append a pending recording."""
        self.recordings.append(None)
        self._apply_recordings()

    def discard_label(self) -> None:
        """Revert the builder to its state before `start_label`."""
        self.builder.samples, self.recordings = self._samples_before_label, []
        self._enter_stage("label")

    def save_label(self) -> None:
        """Save the model immediately, so that an exit or crash loses no completed label."""
        if any(self.recordings):
            self.model = self.store.save_model(self.builder)
        self.recordings = []
        self._enter_stage("label")

    def finish_stage(self) -> None:
        """Go from "label" to "background" if a keyword or sound model was saved, else to "done"."""
        if self.stage == "label" and self.model and not self.is_scene_task:
            self._enter_stage("background")
        else:
            self._enter_stage("done")

    def feed_audio(self, block: Samples) -> None:
        """Process a `block` of mono 16 kHz microphone input."""
        skip_count = self._skip_sample_count
        block, self._skip_sample_count = block[skip_count:], max(0, skip_count - len(block))
        if self.stage == "recording" and not self.is_scene_task:
            if (audio := self._segmenter.feed_audio(block)) is not None:
                self._idle_sample_count = 0
                self._process_recording(audio)
            self._idle_sample_count += len(block)
            if self._idle_sample_count > _IDLE_HINT_SAMPLES and not self.warnings:
                self.warnings = [
                    "Nothing is louder than the background. Be louder, and pause before and after."
                ]
        elif self.stage in ("recording", "background"):
            self._buffered_blocks.append(block)
            duration_s = SCENE_DURATION_S if self.is_scene_task else BACKGROUND_DURATION_S
            if self.buffered_s >= duration_s:
                audio, self._buffered_blocks = np.concatenate(self._buffered_blocks), []
                (self._process_recording if self.is_scene_task else self._process_background)(audio)

    def _process_recording(self, audio: Samples) -> None:
        try:
            samples, start, end = self.builder.extract_samples(self.label, audio)
        except AudioError as error:
            self.warnings = [f"That {error}"]
            return
        level_warning = None if self.is_scene_task else get_level_warning(audio[start:end])
        recording = RecordedSample(audio, start, end, samples, level_warning)
        self.recordings[self.recordings.index(None)] = recording
        self._apply_recordings(after_key_press=False)

    def _process_background(self, audio: Samples) -> None:
        builder = self.builder
        frames, labels = builder.task.encode_recording(audio, builder.encode_audio), builder.labels
        for name, label in labels.items():
            # A first near match is probably the user testing the label. A repeated one is probably
            # ambient noise, so a retry is rejected only if it scores like a true positive.
            reference_score = (
                label.expected_score
                if self.warnings
                else label.compute_threshold(len(labels)) - _BACKGROUND_SCORE_MARGIN
            )
            peak_score = builder.task.compute_peak_score(label.template, frames)
            if peak_score > reference_score - _BACKGROUND_SCORE_MARGIN:
                self.warnings = [f"That sounded like {name!r}, so the sample starts again."]
                return
        builder.add_hard_negatives(audio, margin=2 * _BACKGROUND_SCORE_MARGIN)
        self.model = self.store.save_model(builder)
        self._enter_stage("done")

    def _apply_recordings(self, *, after_key_press: bool = True) -> None:
        """Update the builder, outlier flags, stage and warnings from `recordings`."""
        completed = [recording for recording in self.recordings if recording]
        self.builder.samples = self._samples_before_label
        self.builder.add_samples(sample for recording in completed for sample in recording.samples)
        outliers = set(find_outliers(self.builder))
        for recording in completed:
            recording.is_outlier = not outliers.isdisjoint(recording.samples)
        if all(self.recordings):
            self._enter_stage("review")
            self.warnings = list(get_label_warnings(self.builder, only_label=self.label))
        elif after_key_press:
            self._enter_stage("recording")
        else:
            self.warnings = []

    def _enter_stage(self, stage: Stage) -> None:
        self.stage, self.warnings = stage, []
        self._segmenter, self._buffered_blocks = UtteranceSegmenter(), []
        self._idle_sample_count, self._skip_sample_count = 0, _KEY_CLICK_SAMPLES
