"""Locating, loading and saving the file of an enrolled model."""

import os
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from livecls import paths
from livecls.enrollment.model_builder import ModelBuilder
from livecls.errors import ModelError, SettingsError
from livecls.file_kinds import FileKind
from livecls.labels import WINDOWS_DEVICE_PATTERN, casefold_label
from livecls.model_format.archive import MODEL_SUFFIX, ModelFile
from livecls.model_format.lookup import (
    check_task,
    get_user_models,
    is_reserved_name,
    read_encoder_file,
)
from livecls.output_file import OutputFile
from livecls.runtime.model import Model

_MODEL_NAME_PATTERN = re.compile(
    r'[^./\\:*?"<>|\x00-\x1f\ud800-\udfff-][^/\\:*?"<>|\x00-\x1f\ud800-\udfff]{0,59}'
)


class ModelStore:
    """The destination of an enrolled model.

    The name and path are validated on construction, so that an invalid destination fails before
    the user records anything.
    """

    def __init__(
        self, name: str, out: str | os.PathLike[str] | None = None, *, overwrite: bool = False
    ) -> None:
        """`name` is a model name or file path. `out` overrides the user's models directory."""
        self.name = unicodedata.normalize("NFC", name).strip()
        is_path = out is None and self.name.endswith(MODEL_SUFFIX)
        if is_path:
            out, self.name = name, Path(self.name).stem
        is_device_name = re.match(WINDOWS_DEVICE_PATTERN, self.name)
        if is_device_name or not _MODEL_NAME_PATTERN.fullmatch(self.name):
            raise SettingsError(
                f"Invalid model name {name!r}. Use at most 60 characters that are valid in a file "
                "name, and start with a letter."
            )
        if is_reserved_name(self.name):
            raise SettingsError(f"{self.name} is a bundled model's name. Choose another.")
        if out is not None:
            self.path = paths.expand_user(out)
        else:
            user_model_paths = {
                casefold_label(stem): path for stem, path in get_user_models().items()
            }
            self.path = user_model_paths.get(
                casefold_label(self.name),
                paths.get_user_models_directory() / f"{self.name}{MODEL_SUFFIX}",
            )
        if self.path.is_dir() or str(out).endswith(("/", os.sep)):
            raise SettingsError(
                f"{self.path} is a directory. Give a file path, such as robot{MODEL_SUFFIX}."
            )
        encoder_paths = paths.ENCODERS_DIRECTORY.glob(f"*{MODEL_SUFFIX}")
        self._output_file = OutputFile(
            self.path, FileKind.MODEL, flag="--out", overwrite=True, other_paths=encoder_paths
        )
        self.existing_file = (
            None if overwrite or not self.path.exists() else self._read_model_file()
        )
        # The common ancestor for a merge with another writer.
        self._merge_base = self.existing_file
        if overwrite:
            with suppress(ModelError):
                self._merge_base = self._read_model_file()
        if (
            self.existing_file
            and out
            and not is_path
            and casefold_label(self.existing_file.card.name) != casefold_label(self.name)
        ):
            raise SettingsError(
                f"{self.path} contains the model {self.existing_file.card.name!r}. Give that name "
                "to update it, or choose another --out."
            )

    @property
    def existing_task(self) -> str | None:
        """The task of the model to update, or None if a new model is being created."""
        return self.existing_file.card.task if self.existing_file else None

    def create_builder(self, task: str) -> ModelBuilder:
        """Return a builder for the existing model, or for a new model of `task`."""
        check_task(task)
        if self.existing_task not in (None, task):
            raise SettingsError(
                f"{self.name} has task {self.existing_task!r}, got task {task!r}. Choose another "
                "name, or replace the model with --overwrite."
            )
        return ModelBuilder(self.existing_file or load_encoder_file(task, self.name))

    def save_model(self, builder: ModelBuilder) -> Model:
        """Save `builder`, after merging in any changes that another writer has saved."""
        model = Model(builder.build_model_file(), compute="cpu", path=self.path)
        try:
            with self._output_file.acquire_lock():
                if self._output_file.has_changed():
                    self._merge_saved_model(builder)
                    model = Model(builder.build_model_file(), compute="cpu", path=self.path)
                with self._output_file.open_writer(merged=True) as file:
                    model.file.write_archive(file)
        except OSError as error:
            raise ModelError(
                f"Cannot save {self.path} ({error.strerror}). Fix that, and try again."
            ) from error
        self._merge_base = model.file
        return model

    def _merge_saved_model(self, builder: ModelBuilder) -> None:
        self._output_file.check_kind()
        saved = ModelBuilder(self._read_model_file())
        has_same_name = casefold_label(saved.card.name) == casefold_label(builder.card.name)
        if not has_same_name or not builder.has_same_encoder(saved):
            raise ModelError(
                f"Another process has saved a model with a different name, task or encoder as "
                f"{self.path}. Choose another name or --out."
            )
        builder.merge_changes(saved, self._merge_base)

    def _read_model_file(self) -> ModelFile:
        advice = "Choose another name or --out, or replace it with --overwrite."
        try:
            file = ModelFile.read(self.path)
        except ModelError as error:
            raise ModelError(f"{str(error).partition('. ')[0]}. {advice}") from error
        if not file.card.is_enrolled:
            raise ModelError(
                f"{self.path} is a trained model, which `teach` cannot update. {advice}"
            )
        return file


def load_encoder_file(task: str, name: str) -> ModelFile:
    """Return the bundled encoder for `task` as a model called `name`, with no labels."""
    file = read_encoder_file(task)
    return replace(file, card=msgspec.structs.replace(file.card, name=name))
