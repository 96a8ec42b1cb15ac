"""Fitting of the keyword verifier to a trained network's outputs, by multiple-instance learning."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from livecls.datasets.corpus import Splits, compute_total_duration_s
from livecls.datasets.specification import Role
from livecls.detection.keyword_verifier import CONTEXT_HOPS, compute_features, find_candidates
from livecls.evaluation.scoring import Trial
from livecls.evaluation.tuning import augment_negatives
from livecls.labels import SILENCE, UNKNOWN, is_background
from livecls.model_format.card import Card
from livecls.model_format.detector_config import (
    VERIFIER_FEATURE_COUNT,
    KeywordConfig,
    KeywordVerifierConfig,
)
from livecls.runtime.model import Model
from livecls.training.synthesis.scenarios import generate_scenarios

_MIN_SPEECH_DURATION_S, _WORD_COUNT = 3 * 3600, 8000
_MAX_DATASET_DURATION_S: dict[Role, int] = {"speech": 2 * 3600, "music": 1800, "sounds": 1800}
_HIDDEN_SIZE, _STEP_COUNT, _LEARNING_RATE, _L2_WEIGHT = 16, 200, 0.02, 0.003
# A command must be detected within the first delay from its end, and may be within the second.
_REQUIRED_DELAY_S, _ALLOWED_DELAY_S = 0.5, 1.0
_MAX_GAP_HOPS = 6  # Closer candidates are one false positive.
# The prior of the verified probability: this many commands for each hour of negative audio.
_COMMANDS_PER_HOUR = 60
_SCENARIO_NEGATIVE_WEIGHT = 0.5  # Of another word or a wrong label, relative to a missed command.
_CHUNK_HOPS = 50_000


class Bags(NamedTuple):
    """Candidates, in groups whose score is their maximum. Each is a command or a false positive."""

    features: Tensor  # (candidates, features)
    bag_indices: Tensor  # (candidates,), from 0 without gaps.

    def compute_scores(self, network: nn.Module) -> Tensor:
        """Return each bag's highest verified log odds."""
        scores: Tensor = self.features[:, 0] + network(self.features[:, 1:])[:, 0]
        maxima = scores.new_zeros(int(self.bag_indices.max()) + 1 if len(scores) else 0)
        return maxima.scatter_reduce(0, self.bag_indices, scores, "amax", include_self=False)


def can_fit_verifier(card: Card, splits: Splits) -> bool:
    """Whether there is enough speech to fit a verifier, and then to estimate its threshold."""
    return (card.task, card.preset) == ("keywords", "live") and all(
        compute_total_duration_s(corpus.get_clips("speech")) >= _MIN_SPEECH_DURATION_S
        for corpus in (splits.train, splits.tune)
    )


def fit_verifier(model: Model, splits: Splits) -> KeywordVerifierConfig:
    """Fit a verifier to the outputs of `model` on the tune split's words and train negatives.

    The network is too confident on its training words, and the tune negatives set the threshold.
    """
    rng, keywords = np.random.default_rng(0), model.card.event_labels
    scenarios = Trial(model, generate_scenarios(splits.tune, keywords, _WORD_COUNT, rng))
    negatives = [
        Trial(model, augment_negatives(clips, splits.train, rng))
        for role, duration_s in _MAX_DATASET_DURATION_S.items()
        if (clips := splits.train.subsample(duration_s).get_clips(role))
    ]
    return fit_to_trials(model.card, scenarios, negatives)


def fit_to_trials(
    card: Card, scenarios: Trial, negatives: Sequence[Trial]
) -> KeywordVerifierConfig:
    """Minimize the weighted cross-entropy of the bags in annotated and in negative trials."""
    commands, other_words = collect_bags(card, scenarios)
    command_count = max(1, len(commands.bag_indices.unique()))
    hours = sum(trial.duration_hours for trial in negatives)
    negative_weight = command_count / (_COMMANDS_PER_HOUR * hours)
    terms = [(commands, -1, 1.0), (other_words, 1, _SCENARIO_NEGATIVE_WEIGHT)]
    terms += [(collect_bags(card, trial)[1], 1, negative_weight) for trial in negatives]
    torch.manual_seed(0)
    layers = nn.Linear(VERIFIER_FEATURE_COUNT, _HIDDEN_SIZE), nn.Linear(_HIDDEN_SIZE, 1)
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1])
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _STEP_COUNT)
    for _ in range(_STEP_COUNT):
        losses = [
            weight / command_count * functional.softplus(sign * bags.compute_scores(network)).sum()
            for bags, sign, weight in terms
        ]
        losses += [_L2_WEIGHT * layer.weight.square().sum() for layer in layers]
        optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        optimizer.step()
        scheduler.step()
    hidden_weights, (output_weights,) = (
        torch.column_stack((layer.weight, layer.bias)).detach().double().round(decimals=4).tolist()
        for layer in layers
    )
    return KeywordVerifierConfig(
        hidden_weights=tuple(map(tuple, hidden_weights)), output_weights=tuple(output_weights)
    )


def collect_bags(card: Card, trial: Trial) -> tuple[Bags, Bags]:
    """Return the bags of the trial's commands, and those of its other candidates."""
    hops, labels, features = map(
        np.concatenate, zip(*_iterate_candidates(card, trial), strict=True)
    )
    times_s = (hops + 1) * card.hop_s
    command_indices, is_negative = np.full(len(hops), -1), np.ones(len(hops), bool)
    annotations = [(offset_s, row) for offset_s, rows in trial.segments for row in rows]
    for index, (offset_s, (label, start_s, end_s, _)) in enumerate(annotations):
        if not is_background(label):
            bounds_s = np.array((start_s, end_s + _REQUIRED_DELAY_S, end_s + _ALLOWED_DELAY_S))
            first, required_end, allowed_end = times_s.searchsorted(offset_s + bounds_s)
            matches = first + np.flatnonzero(labels[first:allowed_end] == card.labels.index(label))
            command_indices[matches[matches < required_end]], is_negative[matches] = index, False
    is_command = command_indices >= 0
    run_indices = (np.diff(hops[is_negative], prepend=-np.inf) > _MAX_GAP_HOPS).cumsum()
    commands, negatives = (
        Bags(torch.from_numpy(rows), torch.from_numpy(np.unique(keys, return_inverse=True)[1]))
        for rows, keys in (
            (features[is_command], command_indices[is_command]),
            (features[is_negative], run_indices),
        )
    )
    return commands, negatives


def _iterate_candidates(
    card: Card, trial: Trial
) -> Iterable[tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float32]]]:
    """Yield the hop indices, label indices and features of the candidates, in chunks."""
    probabilities, release_fraction = trial.probabilities, KeywordConfig().release_fraction
    is_keyword = np.array([not is_background(label) for label in card.labels])
    all_hops = np.arange(CONTEXT_HOPS - 1, len(probabilities))
    for hops in np.array_split(all_hops, len(all_hops) // _CHUNK_HOPS + 1):
        labels = (probabilities[hops] * is_keyword).argmax(axis=1)
        windows = hops[:, None] + np.arange(1 - CONTEXT_HOPS, 1)
        is_candidate = find_candidates(probabilities[windows, labels[:, None]], release_fraction)
        labels, windows = labels[is_candidate], windows[is_candidate]
        keyword, silence, unknown = (
            probabilities[windows, columns]
            for columns in (labels[:, None], *map(card.labels.index, (SILENCE, UNKNOWN)))
        )
        features = compute_features(keyword, silence, unknown, trial.powers[windows])
        yield hops[is_candidate], labels, features
