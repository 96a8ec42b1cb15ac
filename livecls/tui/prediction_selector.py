"""Selection of the displayed prediction, with a hold time so that brief peaks are readable."""

from livecls.detection.events import Prediction
from livecls.labels import is_background

_HOLD_S = 2.2
_MIN_CANDIDATE_PROBABILITY = 0.35
_KEYWORD_PEAK_DURATION_S = 0.35


class PredictionSelector:
    """Selects the latest prediction, but holds an event's prediction for `_HOLD_S`.

    With `hold_candidates`, the peak of a sub-threshold detection is also held. It never replaces
    a held event.
    """

    def __init__(self, *, hold_candidates: bool) -> None:
        self._hold_candidates = hold_candidates
        self.prediction: Prediction | None = None
        self.is_event = False
        self._hold_start_s: float | None = None

    @property
    def is_held(self) -> bool:
        """Whether `prediction` is an event or a candidate that is being held."""
        return self._hold_start_s is not None

    def handle_prediction(self, prediction: Prediction, *, is_event: bool) -> None:
        """Update the selection. `is_event` is true if `prediction` triggered an event."""
        elapsed_s = _HOLD_S if self._hold_start_s is None else prediction.at_s - self._hold_start_s
        probability = _sum_foreground_probability(prediction) if self._hold_candidates else 0.0
        is_candidate = probability >= _MIN_CANDIDATE_PROBABILITY
        if is_event:
            self._select_prediction(prediction, hold=True, is_event=True)
        elif elapsed_s >= _HOLD_S or (
            elapsed_s > _KEYWORD_PEAK_DURATION_S and is_candidate and not self.is_event
        ):
            self._select_prediction(prediction, hold=is_candidate, is_event=False)
        elif (
            self.prediction
            and not self.is_event
            and probability > _sum_foreground_probability(self.prediction)
        ):
            self._select_prediction(prediction, hold=True, is_event=False)

    def _select_prediction(self, prediction: Prediction, *, hold: bool, is_event: bool) -> None:
        self.prediction, self.is_event = prediction, is_event
        self._hold_start_s = prediction.at_s if hold else None


def _sum_foreground_probability(prediction: Prediction) -> float:
    pairs = zip(prediction.labels, prediction.probabilities, strict=True)
    return sum(probability for label, probability in pairs if not is_background(label))
