"""Resolves a model's family, name or path to its file."""

import os
from pathlib import Path

from livecls import paths
from livecls.audio.file_search import is_audio_file
from livecls.errors import ModelError
from livecls.labels import casefold_label
from livecls.model_format.archive import MODEL_SUFFIX, ModelFile, read_card
from livecls.schema import find_closest_match, format_suggestion
from livecls.url_arguments import reject_url

_DEFAULT_TASK_BY_FAMILY = {
    "vqccm": "keywords",
    "coscov": "keywords",
    "bcnn": "keywords",
    "asnet": "scenes",
}
_BEST_FAMILY_BY_TASK = {"keywords": "vqccm", "sounds": "bcnn", "scenes": "asnet"}
_DEFAULT_FAMILY = "vqccm"


def get_bundled_models() -> dict[str, Path]:
    """Return the path of each bundled model, keyed by name."""
    return _list_model_files(paths.BUNDLED_MODELS_DIRECTORY)


def get_user_models() -> dict[str, Path]:
    """Return the path of each model in the user's model directory, keyed by name."""
    return _list_model_files(paths.get_user_models_directory())


def get_named_models() -> dict[str, Path]:
    """Return the bundled models, then the user's. A user model cannot shadow a bundled model."""
    bundled_models = get_bundled_models()
    return bundled_models | get_user_models() | bundled_models


def get_model_names() -> list[str]:
    """Return every family name and model name that `find_model` accepts."""
    return [*_DEFAULT_TASK_BY_FAMILY, *get_named_models()]


def is_reserved_name(name: str) -> bool:
    """Whether `name` is a family or a bundled model, ignoring case."""
    return name.lower() in _DEFAULT_TASK_BY_FAMILY or name.lower() in get_bundled_models()


def check_task(task: str) -> None:
    """Raise `ModelError` if `task` is not a task name."""
    if task not in _BEST_FAMILY_BY_TASK:
        raise ModelError(f"Unknown task {task!r}. {format_suggestion(task, _BEST_FAMILY_BY_TASK)}")


def find_model(name: str | os.PathLike[str] | None, task: str | None) -> Path:
    """Resolve `name` as a family, then as a model name, then as a path, which may not exist.

    `task` selects among a family's bundled models. Without `name`, it selects the best family.
    """
    if task:
        check_task(task)
    if isinstance(name, os.PathLike):
        return Path(name)
    reject_url("model", name)
    family = (name or _BEST_FAMILY_BY_TASK.get(task or "", _DEFAULT_FAMILY)).lower()
    if family in _DEFAULT_TASK_BY_FAMILY:
        task, bundled_models = task or _DEFAULT_TASK_BY_FAMILY[family], get_bundled_models()
        if path := bundled_models.get(f"{family}-{task}"):
            return path
        raise ModelError(
            f"No {family} model for {task} is bundled. Choose from: {', '.join(bundled_models)}."
        )
    models = get_named_models()
    casefolded_models = {casefold_label(stem): path for stem, path in models.items()}
    if path := models.get(str(name), casefolded_models.get(casefold_label(family))):
        return path
    path = paths.expand_user(str(name))
    if is_audio_file(path):
        raise ModelError(f"{name} is an audio file, not a model. Pass it as the input.")
    if path.is_file() or path.suffix == MODEL_SUFFIX or path.name != name:
        return path
    model_names = get_model_names()
    hint = format_suggestion(str(name), model_names)
    if not find_closest_match(str(name), model_names):
        hint += " Or teach it: livecls teach NAME"
    raise ModelError(f"There is no model {name!r}. {hint}")


def read_encoder_file(task: str) -> ModelFile:
    """Return the bundled encoder for `task`, which is a model with no labels."""
    return ModelFile.read(paths.ENCODERS_DIRECTORY / f"{task}{MODEL_SUFFIX}")


def get_best_model_name(task: str) -> str:
    """Return the name of the best bundled model for `task`."""
    return f"{_BEST_FAMILY_BY_TASK[task]}-{task}"


def find_task_for_label(label: str) -> str | None:
    """Return the first task whose best bundled model has the event label `label`, or None."""
    cards = (read_card(find_model(None, task)) for task in _BEST_FAMILY_BY_TASK)
    return next((card.task for card in cards if casefold_label(label) in card.event_labels), None)


def _list_model_files(directory: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(directory.glob(f"[!.]*{MODEL_SUFFIX}"))}
