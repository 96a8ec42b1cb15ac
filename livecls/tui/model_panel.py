"""The panel of one model: a summary line, the top-k ranking and the CMC plot."""

from dataclasses import replace

from rich.segment import Segment
from rich.text import Text
from textual.app import ComposeResult

from livecls.detection.events import EventKind
from livecls.detection.registry import get_event_kind
from livecls.labels import join_labels
from livecls.model_format.card import Card
from livecls.runtime.results import Result
from livecls.text import escape_unprintable
from livecls.tui.canvas import CachedWidget, Canvas
from livecls.tui.cmc_plot import build_cmc_rows
from livecls.tui.palette import DETECTED, MUTED, PLAIN, STRONG
from livecls.tui.prediction_selector import PredictionSelector
from livecls.tui.ranking import build_ranking_rows, format_prediction_summary

_MAX_LISTED_LABELS = 12


class ModelPanel(CachedWidget):
    """Displays the prediction that a `PredictionSelector` selects for the model of `card`."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        is_utterance = get_event_kind(card) is EventKind.UTTERANCE
        self._prediction_selector = PredictionSelector(hold_candidates=is_utterance)
        self.border_title = Text(escape_unprintable(card.name))
        self.border_subtitle = Text(escape_unprintable(_format_label_summary(card.event_labels)))
        self._summary = Canvas(classes="summary")
        self._ranking, self._cmc_plot = Canvas(classes="ranking"), Canvas(classes="cmc-plot")
        self._drawn_state: object = None

    def compose(self) -> ComposeResult:
        yield self._summary
        yield CachedWidget(self._ranking, self._cmc_plot, classes="plots")

    def handle_result(self, result: Result) -> None:
        """Pass the predictions and events of `result` to the selector, in order."""
        if result.model != self.card.name:  # A stale result, queued before a model change.
            return
        selector = self._prediction_selector
        events_by_time = {round(event.prediction.at_s, 3): event for event in result.events}
        for prediction in result.predictions:
            event = events_by_time.pop(round(prediction.at_s, 3), None)
            selector.handle_prediction(
                event.prediction if event else prediction, is_event=event is not None
            )
        for event in events_by_time.values():  # Events flushed at the end of the input.
            selector.handle_prediction(event.prediction, is_event=True)

    def draw_frame(self, *, top_k: int) -> None:
        """Redraw if the selected prediction, `top_k` or the size changed."""
        selector = self._prediction_selector
        if selector.prediction is None:
            self._summary.set_rows([[Segment("Waiting for audio", MUTED)]])
            return
        is_event, ranking_size, plot_size = (
            selector.is_event,
            self._ranking.size,
            self._cmc_plot.size,
        )
        state = selector.prediction, is_event, top_k, ranking_size, plot_size
        if state == self._drawn_state:
            return
        self._drawn_state = state
        prediction = replace(selector.prediction, top_k=top_k)
        style = DETECTED if is_event else STRONG if selector.is_held else PLAIN
        suffix = "  (event)" if is_event else "  (no event)" if selector.is_held else ""
        self._summary.set_rows(
            [[Segment(format_prediction_summary(prediction), style), Segment(suffix, MUTED)]]
        )
        width, height = ranking_size
        self._ranking.set_rows(
            build_ranking_rows(prediction, is_event=is_event, width=width, height=height)
        )
        width, height = plot_size
        held_out_cmc = self.card.results.cmc if self.card.results else []
        self._cmc_plot.set_rows(
            build_cmc_rows(prediction.cmc, held_out_cmc, width=width, height=height)
        )


def _format_label_summary(labels: list[str]) -> str:
    if len(labels) > _MAX_LISTED_LABELS:
        return f"knows {len(labels)} labels: press ? to see them"
    return f"knows: {join_labels(labels)}"
