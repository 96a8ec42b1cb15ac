"""The recipe schema: all settings that determine a trained model, read from one TOML file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.datasets.specification import PositiveFloat
from livecls.labels import QUIET
from livecls.model_format.card import TaskName
from livecls.model_format.network_options import NetworkOptions
from livecls.training.registry import TRAINING_TASKS

type PositiveInt = Annotated[int, Meta(gt=0)]


class TrainingConfig(Struct, forbid_unknown_fields=True):
    """The `training` table. Training ends after `steps` or `minutes`, whichever is first."""

    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    batch_size: Annotated[int, Meta(gt=0, le=4096)] = 16  # Examples per process.
    optimiser: Literal["adamw", "muon", "adadelta"] = "adamw"
    learning_rate: PositiveFloat = 1e-2
    frequency_rate_share: PositiveFloat = 1.0  # Multiplies `learning_rate` for the frequencies θ2.
    weight_decay: Annotated[float, Meta(ge=0)] = 0.05
    class_weights: dict[str, PositiveFloat] = field(default_factory=dict)
    augment: bool = True
    light_augmentation: bool = False  # For keyword streams. Short runs underfit the full set.
    mining_steps: PositiveInt = 2500  # Steps between hard negative mining passes.
    stream_s: Annotated[float, Meta(ge=3, le=60)] = 6.4  # The duration of a training stream.
    # The weight of the CTC loss of a keyword network's phoneme head. With 0, it has no such head.
    phoneme_weight: Annotated[float, Meta(ge=0, le=100)] = 0.0
    teacher: str | None = None  # A model with the same classes, whose outputs are distilled.
    distillation_weight: PositiveFloat = 4.0
    # The path of a word encoder. A keyword network's last head learns its output on the foreground.
    embedding_teacher: str | None = None
    # How many of a `live` backbone's last layers are trained beside the heads. By default, all.
    trainable_layers: Annotated[int, Meta(ge=0)] | None = None
    mixed_precision: bool = True
    compile: bool = False  # Whether to use `torch.compile` on a CUDA GPU.
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    @property
    def stream_hops(self) -> int:
        """`stream_s`, rounded to a whole number of hops."""
        return round(self.stream_s * RATE_HZ / HOP_SAMPLES)


class TuningConfig(Struct, forbid_unknown_fields=True):
    """The `tuning` table, which controls the selection of detection thresholds."""

    # The miss rate that has the same cost as one false positive per hour.
    false_alarm_cost: Annotated[float, Meta(ge=0)] = 0.008
    # If set, the threshold is instead the lowest that meets this limit on the tune split.
    max_false_positives_per_hour: PositiveFloat | None = None


class Recipe(Struct):
    """The top-level table. `network` holds the architecture's constructor options."""

    name: str
    architecture: str
    labels: Annotated[list[str], Meta(min_length=1)]
    task: TaskName
    preset: Literal["live", "paper"] = "live"
    training: TrainingConfig = field(default_factory=TrainingConfig)
    # The `training` tables of the base model when fine-tuning, oldest first.
    earlier: list[dict[str, Any]] = field(default_factory=list)
    tuning: TuningConfig = field(default_factory=TuningConfig)
    network: NetworkOptions = field(default_factory=dict)
    description: str = ""
    licence: str = "not stated"

    @property
    def classes(self) -> list[str]:
        """The output classes in order: the task's background classes, then `labels`."""
        task = TRAINING_TASKS[self.task]
        if not task.has_unknown_class and QUIET in self.labels:  # `QUIET` replaces `SILENCE`.
            return self.labels
        return [*task.background_labels, *self.labels]


def get_training_rounds(recipe_values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the `earlier` tables of a card's recipe, followed by its `training` table."""
    return [*recipe_values.get("earlier", []), recipe_values.get("training", {})]


def merge_tables(*tables: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `tables` recursively. A later table overrides the keys of an earlier one."""
    merged: dict[str, Any] = {}
    for table in tables:
        for key, value in table.items():
            is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge_tables(merged[key], value) if is_nested else value
    return merged
