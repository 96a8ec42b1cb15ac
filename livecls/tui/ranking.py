"""The top-k bar chart and the one-line summary of a prediction."""

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment

from livecls.detection.events import Prediction
from livecls.labels import get_display_label, is_background
from livecls.text import escape_unprintable, format_probability
from livecls.tui.canvas import Row, build_bar
from livecls.tui.palette import DETECTED, LIVE, MUTED, PLAIN, STRONG

_SUMMARY_CONFIDENCE = 0.9


def build_ranking_rows(
    prediction: Prediction, *, is_event: bool, width: int, height: int
) -> list[Row]:
    """Return one bar per top-k label, double-spaced if `height` allows."""
    ranking = prediction.top[:height]
    max_label_width = max(cell_len(_format_label(label)) for label in prediction.labels)
    label_width = min(width // 2 - 2, max_label_width)
    rows = []
    for rank, (label, probability) in enumerate(ranking, start=1):
        style = DETECTED if is_event and rank == 1 else MUTED if is_background(label) else LIVE
        label_text = set_cell_size(_format_label(label), label_width)
        rows.append(
            [
                Segment(f"{rank:>2} ", MUTED),
                Segment(f"{label_text} ", style if rank == 1 else PLAIN),
                *build_bar(probability, width - label_width - 8, style),
                Segment(f"{format_probability(probability):>4}", STRONG if rank == 1 else MUTED),
            ]
        )
        if height >= 2 * len(ranking) - 1:
            rows.append([])
    return rows


def format_prediction_summary(prediction: Prediction) -> str:
    """Describe the smallest top-k set whose CMC reaches 90%, or all ranked labels if none does."""
    cmc = prediction.cmc
    label_count = next(
        (rank for rank, value in enumerate(cmc, start=1) if value >= _SUMMARY_CONFIDENCE), len(cmc)
    )
    labels = ", ".join(_format_label(label) for label, _ in prediction.top[:label_count])
    confidence = format_probability(cmc[label_count - 1])
    return f"{confidence} sure it is{' one of' if label_count > 1 else ''}: {labels}"


def _format_label(label: str) -> str:
    return escape_unprintable(get_display_label(label))
