"""Evaluation results formatted as tables, for the terminal and the HTML report."""

import math
from collections.abc import Iterable, Iterator, Sequence

from livecls.labels import UNKNOWN, join_labels
from livecls.model_format.card import (
    Card,
    ClipResults,
    ConfidenceBin,
    CrossValidationResults,
    DetectionCounts,
    EvaluationResults,
    FalsePositiveCounts,
    Proportion,
)
from livecls.pages import Table

# With more classes, the most frequent confusions are listed instead of the confusion matrix.
_MAX_MATRIX_CLASS_COUNT, _MAX_LISTED_CONFUSIONS = 12, 15


def create_card_table(card: Card) -> Table:
    """Return an untitled key-value table of the model's metadata."""
    timing = f"{card.rate_hz} Hz, a step every {card.hop_s * 1000:.0f} ms, {card.window_s} s window"
    rows = [
        ("model", card.name),
        ("about", card.description),
        ("labels", join_labels(card.event_labels)),
        ("audio", timing),
        ("licence", card.licence),
        *(("" if index else "trained on", credit) for index, credit in enumerate(card.credits)),
    ]
    return Table("", ("", ""), rows)


def create_result_tables(results: ClipResults, thresholds: Sequence[float]) -> list[Table]:
    """Return the non-empty tables for `results`. `thresholds` has one value per sensitivity."""
    tables = list(_create_clip_tables(results))
    if isinstance(results, CrossValidationResults):
        title = f"Cross-validation: the folds' standard deviation is {results.spread:.1%}"
        rows = [(name, f"{accuracy:.1%}") for name, accuracy in results.folds.items()]
        tables.append(Table(title, ("fold", "accuracy"), rows))
    if isinstance(results, EvaluationResults):
        tables += _create_stream_tables(results, thresholds)
    return [table for table in tables if table.rows]


def compute_false_positives_per_hour(datasets: Sequence[FalsePositiveCounts]) -> float | None:
    """Return the rate pooled over `datasets`, or None if their total duration is zero."""
    hours = sum(counts.hours for counts in datasets)
    return sum(counts.events for counts in datasets) / hours if hours else None


def compute_calibration_error(bins: Sequence[ConfidenceBin]) -> float:
    """Return the gap between stated and observed confidence in points, averaged over windows."""
    total_gap = sum(abs(row.stated - row.observed) * row.windows for row in bins)
    return 100 * total_gap / sum(row.windows for row in bins)


def group_confidence_bins(
    results: EvaluationResults,
) -> dict[tuple[str, int], list[ConfidenceBin]]:
    """Map each (condition, rank) of `results.calibration` to its bins."""
    groups: dict[tuple[str, int], list[ConfidenceBin]] = {}
    for row in results.calibration:
        groups.setdefault((row.condition, row.rank), []).append(row)
    return groups


def format_proportion(count: int, total: int) -> str:
    """Format `count / total` with its 95% margin of error, as in "93.4% ±0.9"."""
    return f"{count / total:.1%} ±{_compute_error_margin([Proportion(count, total)]):.1f}"


def format_accuracy(results: ClipResults) -> str:
    """Format the macro-averaged accuracy with its 95% margin of error."""
    return f"{results.accuracy:.1%} ±{_compute_error_margin(list(results.classes.values())):.1f}"


def format_median_delay(counts: DetectionCounts) -> str:
    """Format the median detection latency in milliseconds."""
    return f"{counts.median_delay_s * 1000:.0f} ms"


def format_markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with a trailing newline. Cells are not escaped."""
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


def _compute_error_margin(proportions: Sequence[Proportion]) -> float:
    """Return the half-width of the 95% confidence interval of the mean, in percentage points.

    For a single proportion, this is the Agresti-Coull interval.
    """
    pseudocount = 4 / len(proportions)
    variances = []
    for proportion in proportions:
        total = proportion.total + pseudocount
        estimate = (proportion.count + pseudocount / 2) / total
        variances.append(estimate * (1 - estimate) / total)
    return 196 * math.sqrt(sum(variances)) / len(proportions)


def _create_clip_tables(results: ClipResults) -> Iterator[Table]:
    yield Table(
        f"Clips: {format_accuracy(results)} mean accuracy over classes",
        ("class", "clips", "recall", "precision"),
        [
            (
                label,
                recall.total,
                _format_percent(recall),
                _format_percent(results.precision.get(label)),
            )
            for label, recall in results.classes.items()
        ],
    )
    curve = results.cmc[:5]
    yield Table(
        "How often the true label is among the top predictions",
        [f"top {rank}" for rank in range(1, len(curve) + 1)],
        [[f"{accuracy:.1%}" for accuracy in curve]],
    )
    yield _create_confusion_table(results)


def _create_confusion_table(results: ClipResults) -> Table:
    labels = list(results.classes | results.precision)
    if len(labels) <= _MAX_MATRIX_CLASS_COUNT:
        return Table(
            "Confusion: a row for each true label, and a numbered column for each prediction",
            ("", *map(str, range(1, len(labels) + 1))),
            [
                (
                    f"{row_number} {true_label}",
                    *(results.confusion.get(true_label, {}).get(label, "") for label in labels),
                )
                for row_number, true_label in enumerate(labels if results.confusion else (), 1)
            ],
        )
    confusions = [
        (true_label, predicted_label, count)
        for true_label, counts in results.confusion.items()
        for predicted_label, count in counts.items()
        if predicted_label != true_label
    ]
    rows = sorted(confusions, key=lambda row: -row[2])[:_MAX_LISTED_CONFUSIONS]
    return Table("The most frequent confusions", ("true label", "predicted", "clips"), rows)


def _create_stream_tables(
    results: EvaluationResults, thresholds: Sequence[float]
) -> Iterator[Table]:
    if standard := results.standard_clips:
        yield Table(
            "Clips, with the other words of the keywords' own datasets as the unknown class",
            ("unknown clips", "mean accuracy over classes"),
            [(standard.classes[UNKNOWN].total, format_accuracy(standard))],
        )
    yield Table(
        "In a stream, at the default sensitivity",
        ("condition", "total", "recall", "wrong", "extra", "median delay"),
        [
            (
                condition,
                counts.total,
                format_proportion(counts.caught, counts.total),
                counts.wrong,
                counts.repeated,
                format_median_delay(counts),
            )
            for condition, counts in results.catches.items()
        ],
    )
    yield Table(
        "False positives, at the default sensitivity",
        ("audio", "hours", "events", "per hour"),
        [
            (name, f"{counts.hours:.2f}", counts.events, _format_false_positive_rate([counts]))
            for name, counts in results.alarms.items()
        ],
    )
    yield Table(
        "Input without a signal",
        ("audio", "minutes or starts", "events"),
        [(name, events.total, events.count) for name, events in results.nothing.items()],
    )
    yield Table(
        "Stability over ten minutes of one scene",
        ("scene", "recordings", "detected, with one change at most", "changes"),
        [
            (label, stability.places, stability.steady, stability.changes)
            for label, stability in results.places.items()
        ],
    )
    yield Table(
        "Other words or sounds that give an event",
        ("set", "clips", "events"),
        [
            (name, events.total, _format_percent(events))
            for name, events in results.distractors.items()
        ],
    )
    recall_headings = [f"recall {condition}" for condition in results.steps[0].catches]
    yield Table(
        "What each sensitivity costs",
        ("sensitivity", "threshold", *recall_headings, "false positives per hour"),
        [
            (
                index + 1,
                f"{thresholds[index]:.2f}",
                *map(_format_recall, point.catches.values()),
                _format_false_positive_rate(list(point.alarms.values())),
            )
            for index, point in enumerate(results.steps)
        ],
    )
    yield Table(
        "Stated against observed confidence, on windows that hold a whole word or sound",
        ("condition", "rank", "bin", "windows", "stated", "observed"),
        [
            (
                row.condition,
                row.rank,
                f"{row.low:.0%} to {row.high:.0%}",
                row.windows,
                f"{row.stated:.1%}",
                f"{row.observed:.1%}",
            )
            for row in results.calibration
        ],
    )
    yield Table(
        "Mean gap between stated and observed confidence",
        ("condition", "rank", "points"),
        [
            (condition, rank, f"{compute_calibration_error(bins):.1f}")
            for (condition, rank), bins in group_confidence_bins(results).items()
        ],
    )


def _format_percent(proportion: Proportion | None) -> str:
    return f"{proportion.fraction:.1%}" if proportion else ""


def _format_recall(counts: DetectionCounts) -> str:
    return _format_percent(Proportion(counts.caught, counts.total))


def _format_false_positive_rate(datasets: Sequence[FalsePositiveCounts]) -> str:
    rate = compute_false_positives_per_hour(datasets)
    return "not measured" if rate is None else f"{rate:.2f}"
