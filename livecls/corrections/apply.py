"""Applies a log's verdicts to the user's example store, and reverts them."""

from collections import Counter
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from livecls.audio.decode import read_clip
from livecls.audio.samples import RATE_HZ
from livecls.corrections.examples import ExampleBuilder
from livecls.errors import AudioError, LogError, ModelError
from livecls.event_store.corrections import Correction, iterate_corrections
from livecls.event_store.reader import LogReader
from livecls.files import create_private_directory, lock_path
from livecls.model_format.archive import read_card
from livecls.model_format.lookup import get_named_models
from livecls.outputs.clip_names import is_unmodified_clip
from livecls.runtime.example_store import (
    CLEAR_COMMAND,
    EncoderTask,
    Example,
    get_encoder_task,
    get_examples_path,
    read_examples,
    write_examples,
)

MAX_APPLIED_EVENTS = 5000
_SKIP_MESSAGES = {
    "no clip": "Skipped {} with no clip: listen with --save-clips.",
    "no content": "Skipped {} whose clip has no distinct word or sound.",
}


def find_clip(clip: str | None) -> Path | None:
    """Return the path `clip` if livecls wrote that file. A log could name any local file."""
    if clip and (path := Path(clip)).is_file() and not path.is_symlink():
        return path if is_unmodified_clip(path) else None
    return None


def apply_corrections(log_path: Path) -> str:
    """Make the stored examples of the log's events agree with its verdicts. Return a summary.

    An example outlives its clip. While the clip exists, it is encoded again for a new encoder.
    """
    corrections, outcomes = _read_corrections(log_path), Counter[str]()
    get_builder, find_tasks = cache(ExampleBuilder), cache(_find_encoder_tasks)

    def update_examples(correction: Correction, examples: list[Example]) -> list[Example]:
        label = correction.label
        true_label = label if correction.verdict == "right" else correction.true_label
        examples = [
            replace(item, true_label=true_label) for item in examples if item.label == label
        ]
        if clip_path := find_clip(correction.clip):
            by_task = {example.task: example for example in examples}
            for task in list(by_task) or find_tasks(correction.model):
                builder = get_builder(task)
                if task not in by_task or by_task[task].encoder_id != builder.encoder_id:
                    with suppress(AudioError):
                        clip = read_clip(clip_path, rate_hz=RATE_HZ)
                        key = str(correction.key)
                        by_task[task] = builder.build_example(key, label, true_label, clip)
            examples = list(by_task.values())
        outcomes["applied" if examples else "no content" if clip_path else "no clip"] += 1
        return examples

    create_private_directory(get_examples_path().parent)
    with lock_path(get_examples_path()):
        examples_by_key: dict[str, list[Example]] = {}
        for example in read_examples():
            examples_by_key.setdefault(example.event_key, []).append(example)
        new_keys = {str(item.key) for item in corrections if item.verdict and item.clip}
        if (event_count := len(new_keys | examples_by_key.keys())) > MAX_APPLIED_EVENTS:
            raise LogError(
                f"At most {MAX_APPLIED_EVENTS} verdicts can be applied, got {event_count}. "
                f"Revert another log's, or run `{CLEAR_COMMAND}`."
            )
        for correction in corrections:
            previous_examples = examples_by_key.pop(key := str(correction.key), [])
            if correction.verdict:
                examples_by_key[key] = update_examples(correction, previous_examples)
        write_examples([example for examples in examples_by_key.values() for example in examples])
    skipped = (text.format(outcomes[key]) for key, text in _SKIP_MESSAGES.items() if outcomes[key])
    return " ".join((f"Applied {outcomes['applied']} of {outcomes.total()} verdicts.", *skipped))


def revert_corrections(log_path: Path) -> str:
    """Remove the stored examples of the log's events. Return a summary."""
    keys = {str(correction.key) for correction in _read_corrections(log_path)}
    create_private_directory(get_examples_path().parent)
    with lock_path(get_examples_path()):
        examples = read_examples()
        write_examples([example for example in examples if example.event_key not in keys])
    reverted_count = len(keys & {example.event_key for example in examples})
    return f"Reverted {reverted_count}. The log keeps its verdicts."


def count_corrections(log_path: Path) -> dict[str, int]:
    """Return how many of the log's events have a verdict, and how many have a stored example."""
    corrections = _read_corrections(log_path)
    applied_keys = {example.event_key for example in read_examples()}
    return {
        "reviewed": sum(bool(correction.verdict) for correction in corrections),
        "applied": sum(str(correction.key) in applied_keys for correction in corrections),
    }


def _read_corrections(log_path: Path) -> list[Correction]:
    with closing(LogReader(log_path)) as reader:
        return list(iterate_corrections(reader))


def _find_encoder_tasks(model_name: str | None) -> list[EncoderTask]:
    """Return the task of `model_name`, or both tasks if it is not installed under that name."""
    if path := get_named_models().get(model_name or ""):
        with suppress(ModelError):
            return [get_encoder_task(read_card(path).task)]
    return ["keywords", "sounds"]
