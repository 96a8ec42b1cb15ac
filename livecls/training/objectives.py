"""The examples, augmentation and loss terms with which each task is trained."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.random import Generator

from livecls.audio.samples import RATE_HZ
from livecls.augmentation.simulator import AugmentationConfig
from livecls.augmentation.tracks import Excerpt
from livecls.datasets.corpus import Corpus
from livecls.datasets.specification import Role
from livecls.models.network import Network, WindowedNetwork
from livecls.training import losses
from livecls.training.embedding_loss import EMBEDDING_TERM, create_embedding_loss
from livecls.training.losses import LossTerm
from livecls.training.recipe import Recipe
from livecls.training.synthesis import keywords, sounds, windows


class ExampleGenerator(Protocol):
    """A source of random training examples."""

    def generate_example(self) -> Mapping[str, Any]:
        """Return target arrays, and the input as `audio` or as `foreground` and `backgrounds`.

        `audio` (samples,) is final. `foreground` is dry audio or a `Track`, and `backgrounds` is a
        list of the same type. An optional scalar `rms_db` sets the level of their simulated mix.
        """


@runtime_checkable
class HardNegativeConsumer(Protocol):
    """A generator that oversamples mined audio."""

    def set_hard_negatives(self, hard_negatives: Sequence[tuple[str, Excerpt]]) -> None:
        """Replace the (role, excerpt) pairs from which hard negatives are sampled."""


class Objective(NamedTuple):
    """Everything that the training loop needs to know about a task."""

    create_generator: Callable[[Corpus, Generator], ExampleGenerator]
    loss_terms: Mapping[str, LossTerm]
    augmentation: AugmentationConfig = AugmentationConfig()
    mask_probability: float = 0.3  # Of SpecAugment, for each example.
    mined_roles: tuple[Role, ...] = ()
    uses_tracks: bool = False  # Whether the generator returns a `Track` for each layer.
    rate_hz: int = RATE_HZ  # The network's input rate, to which batches are resampled.


def create_objective(network: Network, recipe: Recipe) -> Objective:
    """Return the objective of `recipe.task`: streams if `network` is causal, or else windows."""
    create_stream_objective = _STREAM_OBJECTIVE_FACTORIES.get(recipe.task)
    if create_stream_objective and not isinstance(network, WindowedNetwork):
        return create_stream_objective(recipe)
    duration_s = network.clip_samples / network.rate_hz
    return Objective(
        lambda corpus, rng: windows.WindowExampleGenerator(
            corpus, recipe, rng=rng, duration_s=duration_s
        ),
        {"class": LossTerm(1, losses.compute_last_hop_loss)},
        windows.AUGMENTATION,
        rate_hz=network.rate_hz,
    )


def _create_keyword_objective(recipe: Recipe) -> Objective:
    terms = {
        "hops": LossTerm(3, losses.compute_partial_label_loss),
        "misses": LossTerm(0.5, losses.compute_miss_loss),
        "false positives": LossTerm(0.3, losses.compute_false_positive_loss),
    }
    if recipe.training.phoneme_weight:
        terms["phonemes"] = LossTerm(recipe.training.phoneme_weight, losses.compute_phoneme_loss)
    if recipe.training.embedding_teacher:
        terms[EMBEDDING_TERM] = create_embedding_loss(recipe.training.embedding_teacher)
    is_light = recipe.training.light_augmentation
    return Objective(
        lambda corpus, rng: keywords.KeywordStreamGenerator(corpus, recipe, rng=rng),
        terms,
        keywords.LIGHT_AUGMENTATION if is_light else keywords.AUGMENTATION,
        mask_probability=0.2,
        mined_roles=("speech", "music", "sounds", "noise"),
        uses_tracks=True,
    )


def _create_sound_objective(recipe: Recipe) -> Objective:
    return Objective(
        lambda corpus, rng: sounds.SoundStreamGenerator(corpus, recipe, rng=rng),
        {"classes": LossTerm(1, losses.compute_soft_label_loss)},
        sounds.AUGMENTATION,
        mined_roles=("speech", "music", "noise"),
    )


_STREAM_OBJECTIVE_FACTORIES = {
    "keywords": _create_keyword_objective,
    "sounds": _create_sound_objective,
}
