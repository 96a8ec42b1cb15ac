"""The per-user file of applied corrections. It holds embeddings, and no audio.

Its directory has a copy of each encoder that the embeddings came from, so that they stay valid
when the bundled encoders change.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from livecls import paths
from livecls.errors import ModelError
from livecls.files import create_private_directory, replace_atomically
from livecls.model_format.archive import MODEL_SUFFIX
from livecls.model_format.card import Card
from livecls.text import escape_unprintable

type EncoderTask = Literal["keywords", "sounds"]
CLEAR_COMMAND = "livecls models --clear-corrections"


class Example(msgspec.Struct, frozen=True):
    """A reviewed event of `label`. `true_label` is `label` if it was right, and None if wrong."""

    event_key: str
    label: str
    true_label: str | None
    task: EncoderTask
    encoder_id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")]
    min_similarity: float  # Stored, because it is tuned for that encoder.
    shape: tuple[int, int, int]  # (templates, frames, embedding_size)
    templates: bytes  # Little-endian float16.


class _ExampleFile(msgspec.Struct):
    version: Literal[1]
    examples: list[Example]


def get_encoder_task(task: str) -> EncoderTask:
    """Return the task of the encoder that compares the events of a model for `task`."""
    return "keywords" if task == "keywords" else "sounds"


def get_examples_path() -> Path:
    """Return the path of the file, which exists only while corrections are applied."""
    return paths.get_user_corrections_directory() / "examples.msgpack"


def get_encoder_path(encoder_id: str) -> Path:
    """Return the path of the stored copy of an encoder."""
    return paths.get_user_corrections_directory() / f"{encoder_id}{MODEL_SUFFIX}"


def read_examples() -> list[Example]:
    """Return the applied examples. Raise ModelError if the file is damaged."""
    path = get_examples_path()
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=_ExampleFile).examples
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise ModelError(
            f"Cannot read the corrections in {path} ({error}). "
            f"Run `{CLEAR_COMMAND}`, then apply them again."
        ) from error


def store_bundled_encoder(task: EncoderTask) -> str:
    """Copy the bundled encoder for `task` to the corrections directory, and return its id."""
    content = (paths.ENCODERS_DIRECTORY / f"{task}{MODEL_SUFFIX}").read_bytes()
    encoder_id = hashlib.sha256(content).hexdigest()[:16]
    if not (path := get_encoder_path(encoder_id)).exists():
        _write_private_file(path, content)
    return encoder_id


def write_examples(examples: Collection[Example]) -> None:
    """Replace the applied examples, and delete the encoders that none of them uses."""
    path = get_examples_path()
    if examples:
        _write_private_file(path, msgspec.msgpack.encode(_ExampleFile(1, list(examples))))
    else:
        path.unlink(missing_ok=True)
    encoder_ids = {example.encoder_id for example in examples}
    for encoder_path in path.parent.glob(f"*{MODEL_SUFFIX}"):
        if encoder_path.stem not in encoder_ids:
            encoder_path.unlink()


def clear_examples() -> None:
    """Revert every applied correction, even if the file is damaged."""
    write_examples(())


def describe_applied_corrections(cards: Iterable[Card]) -> str:
    """Return one line on the corrections that affect `cards`, or "" if there are none."""
    keys = {(get_encoder_task(card.task), label) for card in cards for label in card.labels}
    try:
        examples = read_examples()
    except ModelError as error:
        return str(error)
    label_counts = Counter(
        example.label
        for example in examples
        if (example.task, example.label) in keys and example.true_label != example.label
    )
    counts = ", ".join(f"{label} ({count})" for label, count in label_counts.most_common())
    return counts and escape_unprintable(
        f"Your corrections apply to {counts}. To revert them: {CLEAR_COMMAND}"
    )


def _write_private_file(path: Path, content: bytes) -> None:
    create_private_directory(path.parent)
    with replace_atomically(path, private=True) as file:
        file.write(content)
