"""Plots of evaluation results."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from livecls.model_format.card import (
    DEFAULT_SENSITIVITY,
    SENSITIVITIES,
    ClipResults,
    EvaluationResults,
)
from livecls.reports.tables import compute_false_positives_per_hour, group_confidence_bins
from livecls.text import escape_unprintable

# Class counts above which the confusion matrix omits its tick labels and its cell values.
_MAX_CLASSES_WITH_TICKS, _MAX_CLASSES_WITH_VALUES = 60, 20
_MAX_CMC_RANK = 20


class Plot(NamedTuple):
    """A figure with its title and caption."""

    title: str
    caption: str
    figure: Figure


def create_figure(
    *, width_inches: float = 5.2, height_inches: float = 3.6, **axis_labels: str
) -> tuple[Figure, Axes]:
    """Create a figure with one subplot. `axis_labels` accepts `xlabel` and `ylabel`."""
    figure = Figure((width_inches, height_inches), layout="constrained")
    axes = figure.add_subplot(**axis_labels)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def create_result_plots(results: ClipResults) -> Iterator[Plot]:
    """Yield the CMC and confusion plots, and the streaming plots for which `results` has data."""
    yield _plot_cmc(results)
    if isinstance(results, EvaluationResults):
        if results.calibration:
            yield _plot_calibration(results)
        if compute_false_positives_per_hour(list(results.alarms.values())) is not None:
            yield _plot_detection_tradeoff(results)
    yield _plot_confusion_matrix(results)


def _plot_cmc(results: ClipResults) -> Plot:
    figure, axes = create_figure(xlabel="rank k", ylabel="top-k accuracy")
    curve = results.cmc[:_MAX_CMC_RANK]
    axes.plot(range(1, len(curve) + 1), curve, "o-")
    axes.set_ylim(min(curve[0], 0.9) - 0.02, 1.005)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return Plot("CMC curve", "The mean over classes, on whole clips.", figure)


def _plot_calibration(results: EvaluationResults) -> Plot:
    figure, axes = create_figure(xlabel="confidence", ylabel="observed accuracy")
    axes.plot((0.3, 1), (0.3, 1), ":", color="grey")
    for (condition, rank), bins in group_confidence_bins(results).items():
        confidences, accuracies = [row.stated for row in bins], [row.observed for row in bins]
        style = {"clean": "o-", "noisy": "s--"}.get(condition, "^:")
        label = f"top {rank}, {condition}"
        axes.plot(confidences, accuracies, style, color=f"C{rank - 1}", label=label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, fontsize="small")
    return Plot("Calibration", "Points under the dotted line are overconfident.", figure)


def _plot_detection_tradeoff(results: EvaluationResults) -> Plot:
    figure, axes = create_figure(xlabel="false positives per hour", ylabel="miss rate")
    false_positive_rates = [
        compute_false_positives_per_hour(list(point.alarms.values())) or 0
        for point in results.steps
    ]
    default_index = SENSITIVITIES.index(DEFAULT_SENSITIVITY)
    for condition in results.steps[0].catches:
        detections = [point.catches[condition] for point in results.steps]
        miss_rates = [1 - counts.caught / counts.total for counts in detections]
        axes.plot(false_positive_rates, miss_rates, "o-", label=condition)
        default_point = false_positive_rates[default_index], miss_rates[default_index]
        axes.plot(*default_point, "ko", markersize=12, fillstyle="none")
    axes.set_xscale("symlog", linthresh=1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlim=(-0.1, max(1, *false_positive_rates) * 1.3), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    caption = "One point per sensitivity level, measured in a stream. The default is circled."
    return Plot("Misses against false positives", caption, figure)


def _plot_confusion_matrix(results: ClipResults) -> Plot:
    row_labels, column_labels = list(results.confusion), list(results.classes | results.precision)
    counts = np.array(
        [[row.get(label, 0) for label in column_labels] for row in results.confusion.values()]
    )
    fractions = counts / counts.sum(axis=1, keepdims=True)
    size_inches = float(np.clip(0.2 * len(column_labels), 5.2, 10.6))
    figure, axes = create_figure(
        width_inches=size_inches,
        height_inches=size_inches,
        xlabel="predicted label",
        ylabel="true label",
    )
    axes.imshow(np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1)
    if len(column_labels) <= _MAX_CLASSES_WITH_TICKS:
        for axis, labels, rotation in (axes.xaxis, column_labels, 90), (axes.yaxis, row_labels, 0):
            tick_labels = [escape_unprintable(label)[:28] for label in labels]
            axis.set_ticks(
                range(len(labels)), tick_labels, rotation=rotation, size=8, parse_math=False
            )
    if len(column_labels) <= _MAX_CLASSES_WITH_VALUES:
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.4 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", size=7, c=color)
    return Plot("Confusion matrix", "The shade shows each cell's fraction of its row.", figure)
