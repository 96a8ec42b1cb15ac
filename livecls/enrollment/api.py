"""`livecls.teach`: few-shot enrollment from a few recordings per label."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from livecls.audio.file_search import list_subdirectories
from livecls.audio.samples import RATE_HZ, Samples
from livecls.enrollment.model_builder import ModelBuilder, check_sample_limits
from livecls.enrollment.recordings import (
    Recording,
    RecordingInputs,
    collect_recordings,
    find_files_by_label,
)
from livecls.enrollment.samples import EnrollmentSample
from livecls.enrollment.storage import ModelStore
from livecls.enrollment.task_inference import infer_task
from livecls.enrollment.typed_phrases import match_directory_labels
from livecls.enrollment.validation import (
    OUTLIER_WARNING,
    find_outliers,
    get_label_warnings,
    get_level_warning,
)
from livecls.errors import AudioError, SettingsError
from livecls.labels import UNKNOWN, convert_to_list, is_background, validate_user_label
from livecls.phrases.card_builder import format_reliability_warning
from livecls.phrases.pronunciation import parse_phrases
from livecls.runtime.model import Model

type _WarningHandler = Callable[[str], object]

_TASK_INFERENCE_RECORDING_COUNT = 12
_SKIPPED_PREFIX = "Skipped: "
_logger = logging.getLogger("livecls")


def teach(
    name: str,
    examples: Mapping[str, RecordingInputs] | str | os.PathLike[str] | None = None,
    *,
    text: Collection[str] = (),
    task: str | None = None,
    rate_hz: int = RATE_HZ,
    wrong: RecordingInputs = (),
    remove: Collection[str] = (),
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    on_warning: Callable[[str], object] = _logger.warning,
) -> Model:
    """Create or update the model `name` from recordings or text, save it and return it.

    Args:
        name: The model's name, or the path of its file.
        examples: Files, directories or arrays by label, or a directory with one subdirectory
            per label.
        text: Typed phrases, as for `keywords`. Recordings with a phrase's label refine it.
        task: "keywords", "sounds" or "scenes". Defaults to the existing model's task, and is
            otherwise inferred from the recordings.
        rate_hz: The sample rate of the arrays in `examples` and `wrong`.
        wrong: Hard negatives: audio that must not trigger an event.
        remove: Labels to remove before `examples` are added.
        out: The output path. Defaults to a file in the user's models directory.
        overwrite: Replace an existing model instead of updating it.
        on_warning: Called with the message of each non-fatal problem.
    """
    recordings_by_label = _normalize_examples(examples)
    pronunciations = parse_phrases(convert_to_list(text))
    if pronunciations and task not in (None, "keywords"):
        raise SettingsError(f"Typed phrases need task 'keywords', got {task!r}. Omit one of them.")
    store = ModelStore(name, out, overwrite=overwrite)
    positives: dict[str, list[Recording]] = {}
    negatives = list(collect_recordings(wrong, label=UNKNOWN, rate_hz=rate_hz))
    for label, inputs in recordings_by_label.items():
        recordings = collect_recordings(inputs, label=label, rate_hz=rate_hz)
        if is_background(label):
            negatives.extend(recordings)
        else:
            positives.setdefault(validate_user_label(label), []).extend(recordings)
    phrases = [*(store.existing_file.card.typed if store.existing_file else ()), *pronunciations]
    is_flat = isinstance(examples, str | os.PathLike) and not list_subdirectories(Path(examples))
    if is_flat and len(pronunciations) == 1:  # The recordings are of that phrase.
        positives = dict(zip(pronunciations, positives.values(), strict=False))
    positives = match_directory_labels(positives, phrases)
    if not (positives or pronunciations or store.existing_file):
        raise SettingsError(f"The new model {name!r} has no labels. Give it examples first.")
    # Checked here too, so that oversized input fails before any audio is encoded.
    check_sample_limits({label: len(recordings) for label, recordings in positives.items()})

    task = "keywords" if pronunciations else task
    task = task or store.existing_task or infer_task(_read_recording_subset(positives))
    builder = store.create_builder(task)
    builder.remove_labels(convert_to_list(remove))
    builder.add_typed_phrases(pronunciations)
    sample_names: dict[EnrollmentSample, str] = {}
    for label, label_recordings in positives.items():
        sample_names |= _enroll_label(builder, label, label_recordings, sample_names, on_warning)
    for recording_name, audio in _read_recordings(negatives, on_warning):
        for label, is_suppressed in builder.add_hard_negatives(audio).items():
            if not is_suppressed:
                on_warning(f"{recording_name} is too similar to {label!r} to be suppressed.")
    for sample in find_outliers(builder):
        if sample in sample_names:
            on_warning(
                f"{sample_names[sample]} is {OUTLIER_WARNING} of {sample.label!r}. If it is "
                "mislabeled, delete it and teach again with --remove for that label."
            )
    for warning in get_label_warnings(builder):
        on_warning(warning)
    model = store.save_model(builder)
    if pronunciations and (warning := format_reliability_warning(model.card)):
        on_warning(warning)
    return model


def _normalize_examples(
    examples: Mapping[str, RecordingInputs] | str | os.PathLike[str] | None,
) -> Mapping[str, RecordingInputs]:
    if isinstance(examples, str | os.PathLike):
        return find_files_by_label(Path(examples))
    if not isinstance(examples := examples or {}, Mapping) or {*map(type, examples)} & {int, float}:
        raise SettingsError(
            'examples must map string labels to recordings, as in {"fetch": ["1.wav", "2.wav"]}.'
        )
    return examples


def _enroll_label(
    builder: ModelBuilder,
    label: str,
    recordings: Sequence[Recording],
    previous_sample_names: Mapping[EnrollmentSample, str],
    warn: _WarningHandler,
) -> dict[EnrollmentSample, str]:
    """Add the samples in `recordings` to `label`, and return a display name for each sample.

    Warnings are deferred: if no recording is usable, the first one becomes the error's cause.
    """
    sample_names: dict[EnrollmentSample, str] = {}
    warnings: list[str] = []
    content_hashes: set[bytes] = set()
    for name, audio in _read_recordings(recordings, warnings.append):
        try:
            samples, start, end = builder.extract_samples(label, audio)
        except AudioError as error:
            warnings.append(f"{_SKIPPED_PREFIX}{name} {error}")
            continue
        if samples[0].content_hash in content_hashes:
            continue
        content_hashes.add(samples[0].content_hash)
        for index, sample in enumerate(samples):
            sample_names[sample] = f"Segment {index + 1} in {name}" if len(samples) > 1 else name
        level_warning = get_level_warning(audio[start:end])
        if level_warning and not builder.task.is_ambient:
            warnings.append(f"{name} is {level_warning}.")
    if not sample_names:
        cause = warnings[0].removeprefix(_SKIPPED_PREFIX) if warnings else "Give at least one."
        raise AudioError(f"The label {label!r} has no usable recording. {cause}")

    resolved_label = builder.resolve_label(label)
    for sample, name in previous_sample_names.items():
        if sample.content_hash in content_hashes and sample.label != resolved_label:
            raise AudioError(f"{name} is given as both {sample.label!r} and {label!r}. Keep one.")
    previous_labels = {
        sample.label for sample in builder.samples if sample.content_hash in content_hashes
    }
    for previous_label in previous_labels - {resolved_label}:
        warnings.append(f"Recordings that were {previous_label!r} are now {label!r}.")
    retained_count = sum(
        sample.label == resolved_label and sample.content_hash not in content_hashes
        for sample in builder.samples
    )
    if retained_count:
        warnings.append(
            f"{label!r} keeps {retained_count} earlier samples too. Use --remove to replace them."
        )
    builder.add_samples(sample_names)
    for warning in warnings:
        warn(warning)
    return sample_names


def _read_recordings(
    recordings: Sequence[Recording], warn: _WarningHandler
) -> Iterator[tuple[str, Samples]]:
    """Yield (name, audio) for each readable recording, and call `warn` for the others."""
    for recording in recordings:
        try:
            yield recording.name, recording.read()
        except AudioError as error:
            warn(f"{_SKIPPED_PREFIX}{error}")


def _read_recording_subset(positives: Mapping[str, Sequence[Recording]]) -> Iterator[Samples]:
    """Yield the audio of an evenly spaced subset of `positives`, for task inference."""
    recordings = list(chain.from_iterable(positives.values()))
    for recording in recordings[:: max(1, len(recordings) // _TASK_INFERENCE_RECORDING_COUNT)]:
        with suppress(AudioError):  # `_enroll_label` reports unreadable recordings.
            yield recording.read()
