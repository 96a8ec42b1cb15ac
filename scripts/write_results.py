"""Regenerate the tables of docs/results.md from the cards of the bundled models.

python scripts/write_results.py DATA    # First reevaluate each model and update its card.
python scripts/write_results.py
"""

import argparse
import dataclasses
import re
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from livecls import paths
from livecls.model_format.archive import MODEL_SUFFIX, ModelFile, read_card
from livecls.reports.tables import (
    compute_calibration_error,
    compute_false_positives_per_hour,
    format_accuracy,
    format_markdown_table,
    format_median_delay,
    format_proportion,
    group_confidence_bins,
)
from livecls.runtime.model import Model

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATH = REPOSITORY_ROOT / "docs" / "results.md"
MODELS_DIRECTORY = REPOSITORY_ROOT / "assets" / "models"


def format_stream_recall(condition, results):
    if not (counts := results.catches.get(condition)):
        return "not run"
    return f"{format_proportion(counts.caught, counts.total)} of {counts.total:,}"


def format_discrete_event_recall(results):
    """Format the recall on the first dataset of discrete sound events."""
    condition = next(name for name in results.catches if name.startswith("events"))
    return format_stream_recall(condition, results)


def format_latency_ms(condition, results):
    return format_median_delay(results.catches[condition])


def format_scene_latency(results):
    return f"{results.catches['clean'].median_delay_s:.0f} s"


def format_standard_accuracy(results):
    return format_accuracy(results.standard_clips)


def format_false_positives(name_pattern, results):
    """Format the rate pooled over the datasets whose "role: name" starts with `name_pattern`."""
    datasets = [counts for name, counts in results.alarms.items() if re.match(name_pattern, name)]
    event_count = sum(counts.events for counts in datasets)
    hours = sum(counts.hours for counts in datasets)
    return f"{compute_false_positives_per_hour(datasets):.2f} ({event_count} in {hours:.1f} h)"


def format_distractor_events(dataset_name, results):
    events = results.distractors[dataset_name]
    return f"{events.count} in {events.total:,}"


def format_no_signal_events(results):
    return ", ".join(str(events.count) for events in results.nothing.values())


def format_duplicate_events(condition, results):
    counts = results.catches[condition]
    return f"{counts.repeated} of {counts.total:,}"


def format_calibration_error(condition, rank, results):
    """Format the expected and maximum calibration errors in points, and the worst bin's size."""
    if not (bins := group_confidence_bins(results).get((condition, rank))):
        return ""
    max_error, bin_size = max((compute_calibration_error([row]), row.windows) for row in bins)
    return f"{compute_calibration_error(bins):.1f}; {max_error:.1f} in {bin_size:,}"


def format_scene_stability(results):
    scenes = results.places.values()
    recording_count = sum(scene.places for scene in scenes)
    stable_count = sum(scene.steady for scene in scenes)
    mean_changes = sum(scene.changes for scene in scenes) / recording_count
    return (
        f"{mean_changes:.2f}; {stable_count} of {recording_count} "
        "recordings get a label and at most 1 change"
    )


def format_class_recall(label, results):
    recall = results.classes[label]
    return f"{recall.count} of {recall.total}"


NO_SIGNAL_TITLE = "Events in an hour each of zeros, hiss and hum, and in 100 cold starts"
# Each row is (title, goal, function that formats a cell from a model's results).
KEYWORD_ROWS = [
    ("Accuracy, 12 classes", "97%", format_standard_accuracy),
    ("The same, with unknown words from other datasets", "", format_accuracy),
    ("Recall, clean", "96%", partial(format_stream_recall, "clean")),
    ("Recall, noisy", "88%", partial(format_stream_recall, "noisy")),
    ("Recall, noise only", "", partial(format_stream_recall, "noise alone")),
    ("Recall, reverberation only", "", partial(format_stream_recall, "echo alone")),
    ("Recall, quiet", "95%", partial(format_stream_recall, "quiet")),
    ("Recall, clipped", "", partial(format_stream_recall, "clipped")),
    ("Recall, headset", "", partial(format_stream_recall, "headset")),
    ("Recall, in pairs", "88%", partial(format_stream_recall, "in pairs")),
    ("Recall, after speech", "", partial(format_stream_recall, "after talk")),
    ("Recall, speech 15 dB below", "88%", partial(format_stream_recall, "over talk")),
    ("Recall, speech 10 dB below", "78%", partial(format_stream_recall, "speech at 10 dB SNR")),
    ("The same, 4 s apart", "", partial(format_stream_recall, "sparse over speech")),
    ("Recall, music 10 dB below", "88%", partial(format_stream_recall, "music at 10 dB SNR")),
    ("Recall, packet loss", "88%", partial(format_stream_recall, "packet loss")),
    ("Recall, gain control", "88%", partial(format_stream_recall, "gain control")),
    ("Recall, repeated", "", partial(format_stream_recall, "said twice")),
    ("Duplicate events for one utterance", "0", partial(format_duplicate_events, "clean")),
    ("Median delay from the word's end, clean", "300 ms", partial(format_latency_ms, "clean")),
    ("The same, noisy", "", partial(format_latency_ms, "noisy")),
    (
        "False positives per hour, Common Voice speech",
        "0.5",
        partial(format_false_positives, "speech: common_voice"),
    ),
    (
        "False positives per hour, audiobooks and acted speech",
        "0.5",
        partial(format_false_positives, "speech: (?!common_voice)"),
    ),
    ("False positives per hour, music", "0.5", partial(format_false_positives, "music")),
    (
        "False positives per hour, household and outdoor sound",
        "0.5",
        partial(format_false_positives, "sounds"),
    ),
    (
        "False positives on isolated digits at 8 kHz",
        "",
        partial(format_distractor_events, "fsdd_digits"),
    ),
    (NO_SIGNAL_TITLE, "0", format_no_signal_events),
]
SOUND_ROWS = [
    ("Accuracy", "78%", format_accuracy),
    ("Event recall in room noise, fold 5", "80%", format_discrete_event_recall),
    (
        "Event recall in room noise, UrbanSound8K",
        "80%",
        partial(format_stream_recall, "events: urbansound8k"),
    ),
    ("Recall, all sounds, clean", "", partial(format_stream_recall, "clean")),
    ("Recall, noisy", "", partial(format_stream_recall, "noisy")),
    ("Recall, reverberation only", "", partial(format_stream_recall, "echo alone")),
    ("Recall, quiet", "", partial(format_stream_recall, "quiet")),
    ("Recall, clipped", "", partial(format_stream_recall, "clipped")),
    ("Recall, headset", "", partial(format_stream_recall, "headset")),
    ("Recall, over speech", "", partial(format_stream_recall, "over talk")),
    ("False positives per hour, speech", "2", partial(format_false_positives, "speech")),
    ("False positives per hour, music", "2", partial(format_false_positives, "music")),
    ("False positives per hour, quiet rooms", "2", partial(format_false_positives, "quiet")),
    (
        "Non-speech events per hour, cafés and stations",
        "",
        partial(format_false_positives, "noise"),
    ),
    (
        "False positives on unlabelled household sounds",
        "",
        partial(format_distractor_events, "other sounds"),
    ),
    (NO_SIGNAL_TITLE, "0", format_no_signal_events),
]
SCENE_LABELS = "quiet speech music crowd traffic water wind nature machinery".split()
SCENE_ROWS = [
    ("Accuracy, by recording", "80%", format_accuracy),
    *((f"Recall of {label}", "", partial(format_class_recall, label)) for label in SCENE_LABELS),
    ("Recall of scene changes", "", partial(format_stream_recall, "clean")),
    ("The same, through a headset", "", partial(format_stream_recall, "headset")),
    ("Median delay", "", format_scene_latency),
    ("Label changes in ten minutes of one scene", "1", format_scene_stability),
]
CALIBRATION_ROWS = [
    (f"Rank {rank}, {title}", goal, partial(format_calibration_error, condition, rank))
    for condition, title, goal in (
        ("clean", "clean", "2 for keywords, else 3"),
        ("noisy", "noisy", "2 for keywords, else 3"),
        ("over talk", "over speech", "2"),
    )
    for rank in (1, 2, 3)
]
TASK_TABLES = {
    "keywords": (KEYWORD_ROWS, ["vqccm-keywords", "bcnn-keywords", "coscov-keywords"]),
    "sounds": (SOUND_ROWS, ["bcnn-sounds", "vqccm-sounds", "asnet-sounds"]),
    "scenes": (SCENE_ROWS, ["asnet-scenes"]),
}
MODEL_IDS = [model_id for _, model_ids in TASK_TABLES.values() for model_id in model_ids]
TABLES = TASK_TABLES | {"confidence": (CALIBRATION_ROWS, MODEL_IDS)}


def get_model_path(model_id):
    return MODELS_DIRECTORY / f"{model_id}{MODEL_SUFFIX}"


def render_table(table_name):
    """Return the Markdown table `table_name`, with one column per model."""
    rows, model_ids = TABLES[table_name]
    model_results = [read_card(get_model_path(model_id)).results for model_id in model_ids]
    return format_markdown_table(
        ["", "Goal", *(f"`{model_id}`" for model_id in model_ids)],
        [[title, goal, *map(format_cell, model_results)] for title, goal, format_cell in rows],
    )


def render_page():
    """Return the page text, with the table after each `<!-- table name -->` marker regenerated."""
    return re.sub(
        r"(<!-- (\w+) -->\n)(?:\|.*\n)*",
        lambda match: match[1] + render_table(match[2]),
        PAGE_PATH.read_text("utf-8"),
    )


def update_card_results(model_id, data_directory, cache_directory):
    """Evaluate a bundled model on its report split, and store the results in its card."""
    from livecls.datasets.recipe_datasets import find_bundled_datasets, load_recipe_corpus
    from livecls.evaluation.runner import evaluate_model

    model_file = ModelFile.read(path := get_model_path(model_id))
    configs = find_bundled_datasets(data_directory, model_id)
    corpus = load_recipe_corpus(
        configs, "report", data_directory=data_directory, cache_directory=cache_directory
    )
    results = evaluate_model(Model(model_file, compute="cpu"), corpus)
    dataclasses.replace(model_file, card=replace(model_file.card, results=results)).write(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, metavar="DATA")
    parser.add_argument(
        "--model", action="append", choices=MODEL_IDS, help="reevaluate only these (default: all)"
    )
    parser.add_argument("--cache", type=Path, default=paths.get_user_cache_directory())
    options = parser.parse_args()
    for model_id in (options.model or MODEL_IDS) if options.data else ():
        update_card_results(model_id, options.data, options.cache)
    PAGE_PATH.write_text(render_page(), "utf-8")
