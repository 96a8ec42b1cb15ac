"""Removal of the DC offset that many microphones and sound cards add."""

from bisect import insort
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from livecls.audio.samples import HOP_SAMPLES, NO_SAMPLES, Samples

_WINDOW_SAMPLES = 32_000
# An offset is significant above this absolute value and this fraction of the standard deviation.
_MIN_OFFSET, _MIN_RELATIVE_OFFSET = 1e-4, 0.25


class DcBlocker:
    """Subtracts the running median of the hop means, once that offset has been significant.

    Unlike a high-pass filter, it has no transient at the start or after a loud sound. The output
    does not depend on chunk size: a partial hop is buffered, which delays no model step.
    """

    def __init__(self, hop_samples: int = HOP_SAMPLES) -> None:
        self._hop_samples, self._buffer = hop_samples, NO_SAMPLES
        self._window_hops = max(1, _WINDOW_SAMPLES // hop_samples)
        self._means, self._sorted_means = deque[float](), list[float]()
        self._is_active = False

    def __call__(self, samples: Samples, *, last: bool = False) -> Samples:
        """Return whole hops, and with `last` the remainder too. `samples` is not modified."""
        samples = np.concatenate((self._buffer, samples))
        whole_count = len(samples) - len(samples) % self._hop_samples
        sample_count = len(samples) if last else whole_count
        self._buffer = samples[sample_count:].copy()
        if whole_count:
            self._subtract_offsets(samples[:whole_count].reshape(-1, self._hop_samples))
        if sample_count > whole_count:
            self._subtract_offsets(samples[None, whole_count:])
        return samples[:sample_count]

    def _subtract_offsets(self, hops: Samples) -> None:
        """Modify `hops`, of shape (hops, samples), in place.

        Only the running median iterates over hops, on scalars: sorting its windows in NumPy has a
        fixed cost per call that would triple the time of a live stream's single hop.
        """
        hop_length, offsets = hops.shape[1], [0.0] * len(hops)
        energies: list[float] = []
        for index, total in enumerate(np.add.reduce(hops, axis=1).tolist()):
            # Digital silence, from a noise gate or a gap, has no offset.
            if not (total or hops[index].any()):
                continue
            offset = self._update_median(mean := total / hop_length)
            if not self._is_active and abs(offset) > _MIN_OFFSET:
                energies = energies or np.vecdot(hops, hops).tolist()
                variance = energies[index] / hop_length - mean**2
                self._is_active = offset**2 > _MIN_RELATIVE_OFFSET**2 * variance
            if self._is_active:
                offsets[index] = offset
        if self._is_active:
            hops -= np.array(offsets, np.float32)[:, None]

    def _update_median(self, mean: float) -> float:
        """Append `mean` to the sliding window, and return the window's median."""
        sorted_means = self._sorted_means
        if len(sorted_means) == self._window_hops:
            sorted_means.remove(self._means.popleft())
        self._means.append(mean)
        insort(sorted_means, mean)
        middle_index = len(sorted_means) // 2
        return (sorted_means[middle_index] + sorted_means[~middle_index]) / 2


def remove_dc_offset(samples: Samples) -> Samples:
    """Return a whole 16 kHz recording without its DC offset, identical to the streaming result."""
    return DcBlocker()(samples, last=True)


def remove_dc_offset_blocks(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Apply `remove_dc_offset` block by block, for a recording that does not fit in memory."""
    dc_blocker = DcBlocker()
    yield from map(dc_blocker, blocks)
    yield dc_blocker(NO_SAMPLES, last=True)
