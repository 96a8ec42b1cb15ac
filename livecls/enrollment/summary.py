"""User-facing summaries of an enrolled model's labels and estimated false positive rate."""

from livecls.enrollment.tasks.registry import ENROLLMENT_TASKS
from livecls.model_format.card import Card, EnrolledLabel


def format_false_positive_estimate(card: Card) -> str:
    """Return one sentence with the false positive rate summed over the labels of `card`."""
    total_rate = sum(label.false_alarms for label in card.taught.values())
    total_rate += sum(phrase.false_positives_per_hour for phrase in card.typed.values())
    task = ENROLLMENT_TASKS[card.task]
    condition = task.negative_audio
    if task.is_ambient:
        proportion = f"about {total_rate:.0f} in 100" if total_rate >= 1 else "under 1 in 100"
        proportion = proportion if total_rate < 100 else "most"
        return f"Expect {proportion} {condition} to be mistaken for one of these."
    if total_rate >= 1:
        plural_suffix = "s" * (total_rate >= 1.5)
        return f"Expect about {total_rate:.0f} false alarm{plural_suffix} an hour of {condition}."
    if total_rate < 0.02:
        return f"Expect under one false alarm in 50 hours of {condition}."
    return f"Expect about one false alarm in {1 / total_rate:.2g} hours of {condition}."


def build_label_table(card: Card) -> tuple[tuple[str, ...], list[tuple[object, ...]]]:
    """Return the column headers and one row per enrolled label of `card`."""
    rate_unit = "in 100 places" if ENROLLMENT_TASKS[card.task].is_ambient else "an hour"
    rows: list[tuple[object, ...]] = []
    for name in card.event_labels:
        phrase = card.typed.get(name)
        label = card.taught.get(name) or EnrolledLabel(0, card.typed[name].duration_s, 0, 0)
        rate = label.false_alarms + (phrase.false_positives_per_hour if phrase else 0)
        takes = f"{label.takes} + text".removeprefix("0 + ") if phrase else label.takes
        rows.append(
            (
                name,
                takes,
                f"{label.length_s:.1f} s",
                label.mistakes + (phrase.corrections if phrase else 0),
                f"{max(round(rate, 2), 0.01):g}",
            )
        )
    return ("label", "takes", "length", "corrections", f"false alarms {rate_unit}"), rows
