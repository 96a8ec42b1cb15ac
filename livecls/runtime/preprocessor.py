"""Resampling and DC offset removal, shared by the models on one input."""

from collections import defaultdict
from collections.abc import Sequence

from livecls.audio.dc_offset import DcBlocker
from livecls.audio.samples import Resampler, Samples
from livecls.model_format.card import Card


class Preprocessor:
    """Converts mono audio at `rate_hz` for each of `cards`.

    It resamples once per model rate. The DC offset is estimated per hop, so it is removed once per
    rate and hop length, which keeps a model's output independent of the other models.
    """

    def __init__(self, rate_hz: int, cards: Sequence[Card]) -> None:
        hop_lengths_by_rate = defaultdict[int, set[int]](set)
        for card in cards:
            hop_lengths_by_rate[card.rate_hz].add(card.hop_samples)
        self._stages: list[tuple[Resampler, list[DcBlocker]]] = []
        formats: list[tuple[int, int]] = []
        for model_rate_hz, hop_lengths in hop_lengths_by_rate.items():
            resampler = Resampler(rate_hz, model_rate_hz)
            self._stages.append((resampler, list(map(DcBlocker, hop_lengths))))
            formats += ((model_rate_hz, hop_samples) for hop_samples in hop_lengths)
        # For each card, its index in the result of `process_samples`.
        self.output_indices = [formats.index((card.rate_hz, card.hop_samples)) for card in cards]

    def process_samples(self, samples: Samples, *, last: bool = False) -> list[Samples]:
        """Return the whole hops of each distinct rate and hop length. `last` flushes the rest."""
        outputs = []
        for resampler, dc_blockers in self._stages:
            resampled = resampler(samples, last=last)
            for dc_blocker in dc_blockers:
                outputs.append(dc_blocker(resampled, last=last))
        return outputs
