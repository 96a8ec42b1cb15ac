"""The model file: a zip of a JSON card and ONNX, safetensors or npz data. Loading runs no code."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from livecls.arrays import Arrays
from livecls.errors import ModelError
from livecls.file_kinds import MODEL_CARD_NAME, FileKind
from livecls.model_format.architectures import (
    ARRAYS_MEMBER,
    GRAPH_MEMBER,
    WEIGHT_GRAPH_MEMBER,
    WEIGHTS_MEMBER,
    get_architecture_format,
)
from livecls.model_format.card import Card
from livecls.model_format.migration import decode_card, upgrade_card
from livecls.output_file import OutputFile

MODEL_SUFFIX = ".livecls"
_MAX_MEMBER_MIB = 512
_HASHES_MEMBER = "seen.bin"


@dataclass(frozen=True)
class ModelFile:
    """The contents of a model file. A member that the architecture does not use is empty."""

    card: Card
    graph: bytes = b""
    weights: bytes = b""
    arrays: bytes = b""
    # Content hashes of the user's training clips, which `eval` excludes.
    training_hashes: bytes = b""
    # An ONNX graph that maps tensors of `weights` to the initializers that `graph` omits.
    weight_graph: bytes = b""

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        """Read the file at `path`. Raise `ModelError` if it is unreadable, invalid or too new."""
        # Use one file descriptor for all members, so a concurrent save cannot mix two versions.
        with _open_archive(path) as archive:
            card = _decode_card(archive)
            hashes = _read_member(archive, _HASHES_MEMBER, required=False)
            file_format = get_architecture_format(card.architecture)
            members = {
                name: _read_member(archive, name, required=name in file_format.required_members)
                for name in (*file_format.required_members, *file_format.optional_members)
            }
            graph, weights, arrays = (
                members.get(name, b"") for name in (GRAPH_MEMBER, WEIGHTS_MEMBER, ARRAYS_MEMBER)
            )
            return cls(card, graph, weights, arrays, hashes, members.get(WEIGHT_GRAPH_MEMBER, b""))

    @contextmanager
    def open_arrays(self) -> Iterator[Arrays]:
        """Yield the lazily loaded arrays. Key and shape errors in the block become `ModelError`."""
        try:
            yield np.load(io.BytesIO(self.arrays), allow_pickle=False)
        except (KeyError, ValueError, IndexError, EOFError, zipfile.BadZipFile) as error:
            raise ModelError(
                f"The arrays of {self.card.name} do not match its card. Get a fresh copy."
            ) from error

    def write(self, path: Path) -> None:
        """Create `path`, or replace the model file there. Any other file type is rejected."""
        with OutputFile(path, FileKind.MODEL, flag="path", overwrite=True).open_writer() as file:
            self.write_archive(file)

    def write_archive(self, file: BinaryIO) -> None:
        """Write the card and each non-empty member to `file` as a zip archive."""
        members = {
            MODEL_CARD_NAME: msgspec.json.format(msgspec.json.encode(upgrade_card(self.card))),
            GRAPH_MEMBER: self.graph,
            WEIGHT_GRAPH_MEMBER: self.weight_graph,
            WEIGHTS_MEMBER: self.weights,
            ARRAYS_MEMBER: self.arrays,
            _HASHES_MEMBER: self.training_hashes,
        }
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                if content:
                    # A fixed timestamp makes the file reproducible; uncompressed data loads faster.
                    archive.writestr(zipfile.ZipInfo(name), content)


def read_card(path: Path) -> Card:
    """Read only the card of the model file at `path`."""
    with _open_archive(path) as archive:
        return _decode_card(archive)


def _decode_card(archive: zipfile.ZipFile) -> Card:
    return decode_card(_read_member(archive, MODEL_CARD_NAME), origin=archive.filename)


def _read_member(archive: zipfile.ZipFile, name: str, *, required: bool = True) -> bytes:
    if not required and name not in archive.namelist():
        return b""
    if archive.getinfo(name).file_size > _MAX_MEMBER_MIB << 20:
        raise ModelError(
            f"{name} in {archive.filename} exceeds {_MAX_MEMBER_MIB} MiB. Use a smaller model."
        )
    return archive.read(name)


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise ModelError(f"Cannot read {path} ({error.strerror}). Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError) as error:
        raise ModelError(
            f"{path} is not a livecls model, or is damaged. Get a fresh copy, "
            "or pick one from `livecls models`."
        ) from error
