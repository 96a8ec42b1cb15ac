"""An echo state network, and the ridge readout that predicts its next input frame.

r(t) = tanh(W_res·r(t-1) + W_in·s(t)), and [W_out, d] = (RᵀR + δI)⁻¹RᵀG, where each row of R is
[r(t), 1] and the same row of G is s(t+1). Only the sums RᵀR and RᵀG are stored.
"""

import numpy as np

from livecls.arrays import Array
from livecls.models.asnet.sliding_sum import SlidingSum


class Reservoir:
    """One stream's reservoir state, with RᵀR and RᵀG summed over the last `window_hops` hops.

    `input_weights` is (inputs, units) and `recurrent_weights` is (units, units).
    """

    def __init__(self, input_weights: Array, recurrent_weights: Array, *, window_hops: int) -> None:
        self._input_weights, self._recurrent_weights = input_weights, recurrent_weights
        input_count, unit_count = input_weights.shape
        self._state = np.zeros(unit_count)
        self._row_size = unit_count + 1
        self._sums = SlidingSum(window_hops, self._row_size * (self._row_size + input_count))

    def process_frames(self, frames: Array) -> None:
        """Update the state and the sums with one hop of `frames` (frames, inputs)."""
        states = np.ones((len(frames) + 1, self._row_size))
        state = states[0, :-1] = self._state
        recurrent_weights = self._recurrent_weights
        for row, preactivation in zip(states[1:, :-1], frames @ self._input_weights, strict=True):
            preactivation += state.dot(recurrent_weights)
            state = np.tanh(preactivation, row)
        self._state, previous_states = state, states[:-1]
        self._sums.push((previous_states.T @ np.hstack((previous_states, frames))).ravel())

    def solve_readout(self, ridge: float) -> Array:
        """Return the window's readout (units + 1, inputs). The last row is the bias d."""
        sums = self._sums.total.reshape(self._row_size, -1)
        gram, cross_products = sums[:, : len(sums)], sums[:, len(sums) :]
        # δ = ridge * frame count, so that short and long clips are regularized equally.
        return np.linalg.solve(gram + ridge * gram[-1, -1] * np.eye(len(sums)), cross_products)
