"""The training settings that depend on a recipe's task or architecture."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from livecls.labels import SILENCE, UNKNOWN
from livecls.model_format.architectures import ASNET_ARCHITECTURE


class TrainingTask(NamedTuple):
    """The class layout, synthesis settings and network defaults of one task."""

    live_network_defaults: Mapping[str, float]
    paper_max_window_s: int
    asnet_window_hops: int
    background_labels: tuple[str, ...] = (SILENCE, UNKNOWN)
    noise_label: str = UNKNOWN  # The class of the datasets with role "noise".
    # Whether the other roles, such as "music", supply the recipe's label of the same name.
    uses_roles_as_labels: bool = True
    # Whether a window must contain a clip's whole annotated span. Otherwise, any excerpt is valid.
    requires_whole_span: bool = False
    excerpt_candidate_count: int = 1  # The highest-RMS one of this many excerpts is used.
    short_event_probability: float = 0.0  # Of cropping a window to a short event.

    @property
    def has_unknown_class(self) -> bool:
        """Whether unlabeled audio has its own class. Otherwise, it is assigned to `SILENCE`."""
        return UNKNOWN in self.background_labels


TRAINING_TASKS = {
    "keywords": TrainingTask(
        live_network_defaults={},
        paper_max_window_s=2,
        asnet_window_hops=5,
        noise_label=SILENCE,
        uses_roles_as_labels=False,
        requires_whole_span=True,
    ),
    "sounds": TrainingTask(
        live_network_defaults={"bands": 64, "averaged_hops": 10, "dropout": 0.15},
        paper_max_window_s=5,
        asnet_window_hops=12,
        excerpt_candidate_count=3,  # Some sound recordings are mostly padding.
        short_event_probability=0.5,
    ),
    "scenes": TrainingTask(
        live_network_defaults={"bands": 64, "averaged_hops": 25, "dropout": 0.15},
        paper_max_window_s=10,
        asnet_window_hops=20,
        background_labels=(SILENCE,),
    ),
}


class TrainingArchitecture(NamedTuple):
    """How an architecture is fitted. The defaults describe a network with cosine filters."""

    is_closed_form: bool = False  # Fitted in one pass on the CPU, without gradient descent.
    paper_optimizer: Mapping[str, Any] = {"learning_rate": 0.02, "frequency_rate_share": 0.1}


_DEFAULT_ARCHITECTURE = TrainingArchitecture()
_ARCHITECTURES = {
    "bcnn": TrainingArchitecture(paper_optimizer={"optimiser": "adadelta", "learning_rate": 1.0}),
    ASNET_ARCHITECTURE: TrainingArchitecture(is_closed_form=True),
}


def get_training_architecture(architecture: str) -> TrainingArchitecture:
    """Return the settings of `architecture`, or the defaults if it has no entry."""
    return _ARCHITECTURES.get(architecture, _DEFAULT_ARCHITECTURE)
