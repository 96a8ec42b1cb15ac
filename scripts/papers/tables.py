"""The model variants of each comparison table, with their published accuracies in percent."""

import numpy as np
from papers import asnet, networks
from papers.asnet import Variant
from papers.networks import ExperimentConfig

from livecls.datasets.splitting import assign_folds
from livecls.progress import print_progress


def _create_paper_variant(architecture, **network):
    return {"architecture": architecture, "preset": "paper", "network": network}


# The paper's dropout of 0.5 needs far more steps than these experiments run, so one row uses it.
# Each variant is followed by its published accuracy for each experiment that it runs.
COSINE_VARIANTS = {
    "Plain CNN": (_create_paper_variant("coscov", plain=True, dropout=0.1), 91.4, 83.1, 54.2, 68.3),
    "CosCovNN": (_create_paper_variant("coscov", dropout=0.1), 96.3, 91.5, 63.1, 71.5),
    "With the memory": (
        _create_paper_variant("vqccm", codebook=0, dropout=0.1),
        96.5,
        94.2,
        68.1,
        71.9,
    ),
    "With the codebook": (
        _create_paper_variant("vqccm", memory=0, dropout=0.1),
        96.1,
        92.9,
        64.1,
        70.9,
    ),
    "VQCCM, with both": (_create_paper_variant("vqccm", dropout=0.1), 97.1, 95.1, 71.1, 73.1),
    "VQCCM, with the paper's dropout": (_create_paper_variant("vqccm"), None),
    "CosCovNN, `live`": ({"architecture": "coscov"}, None, None, None, None),
    "VQCCM, `live`": ({"architecture": "vqccm"}, None, None, None, None),
}
COSINE_EXPERIMENTS = {
    "Ten words": ExperimentConfig(clip_duration_s=1, step_count=800, fold_count=1),
    "30 words": ExperimentConfig(clip_duration_s=1, step_count=500, fold_count=1),
    # Section 5.4.2 gives these sizes for emotion.
    "EmoDB": ExperimentConfig(
        clip_duration_s=3, step_count=100, fold_count=2, codebook_size=512, memory_size=500
    ),
    "NSynth": ExperimentConfig(clip_duration_s=4, step_count=150, fold_count=2),
}
ADAMW_SETTINGS = {"optimiser": "adamw", "learning_rate": 0.003}
BCNN_VARIANTS = {
    "BCNN": (_create_paper_variant("bcnn"), 97.15, 91.9),
    "With batch norm and AdamW": (
        {**_create_paper_variant("bcnn", normed=True), "training": ADAMW_SETTINGS},
        None,
        None,
    ),
    "BCNN, `live`": ({"architecture": "bcnn"}, None, None),
}
BCNN_EXPERIMENTS = {
    "Ten words": ExperimentConfig(clip_duration_s=1, step_count=800, fold_count=1),
    "UrbanSound8K": ExperimentConfig(clip_duration_s=4, step_count=300, fold_count=None),
}
# The keys here and in ASNET_TABLES are the table markers in docs/papers.md.
NETWORK_TABLES = {
    "cosine": (COSINE_VARIANTS, COSINE_EXPERIMENTS),
    "braided": (BCNN_VARIANTS, BCNN_EXPERIMENTS),
}
# Published accuracies are listed as (SVM, random forest) for each dataset in this order.
ASNET_DATASETS = ("ESC-10", "UrbanSound8K", "GTZAN")
ASNET_VARIANTS = {
    "Static features only": (Variant(False, None), 69.0, 71.75, 72.62, 84.25, 46.1, 56.8),
    "With readouts, not fused": (
        Variant(kernel_degree=None),
        81.5,
        81.25,
        78.15,
        88.06,
        72.4,
        74.0,
    ),
    "Linear CCA": (Variant(True, 1, False), 78.5, 79.25, 65.26, 74.13, 70.6, 73.1),
    "Polynomial kernel CCA": (Variant(True, 3, False), 76.75, 79.5, 66.79, 73.23, 74.3, 72.8),
    "Gaussian kernel CCA": (Variant(True, 0, False), 77.5, 79.25, 77.11, 80.81, 82.3, 79.2),
    "ASNet": (Variant(), 90.0, 92.96, 86.83, 91.63, 92.0, 89.7),
}


def format_cell(accuracy, published_percent=None):
    """Format `accuracy` (0 to 1) as a percentage, followed by the published value if any."""
    return f"{100 * accuracy:.1f}" + (f" ({published_percent:g})" if published_percent else "")


def list_network_cells():
    """Return the (row, column) of each cell of the network tables that has an experiment."""
    return [
        (row, column)
        for variants, experiments in NETWORK_TABLES.values()
        for row, (_, *published_percents) in variants.items()
        for column in list(experiments)[: len(published_percents)]
    ]


def get_network_table_name(row):
    """Return the key of NETWORK_TABLES that has the variant `row`."""
    return next(name for name, (variants, _) in NETWORK_TABLES.items() if row in variants)


def measure_network_cell(row, column, load_dataset, cache_directory):
    """Train the variant `row` on the dataset `column`, and return the cell's text."""
    variants, experiments = NETWORK_TABLES[get_network_table_name(row)]
    variant, *published_percents = variants[row]
    dataset, config = load_dataset(column), experiments[column]
    accuracy = networks.measure_accuracy(dataset, variant, config, cache_directory)
    print_progress(f"{row} on {column}: {accuracy:.1%}")
    return format_cell(accuracy, published_percents[list(experiments).index(column)])


def generate_asnet_rows(load_dataset):
    """Yield the ASNet ablation table. The last row uses folds that are not grouped by recording."""
    headings = [f"{name}, {head}" for name in ASNET_DATASETS for head in ("SVM", "forest")]
    yield ["Ours (the paper's), %", *headings]
    variants = [variant for variant, *_ in ASNET_VARIANTS.values()]
    grouped_accuracies, shuffled_accuracies = [], []
    for dataset_name in ASNET_DATASETS:
        dataset = load_dataset(dataset_name)
        folds = np.array(assign_folds(dataset.split_items, None))
        grouped_accuracies.append(asnet.measure_accuracies(dataset.clips, folds, variants))
        shuffled_folds = np.random.default_rng(0).permutation(folds)
        shuffled_accuracies.append(
            asnet.measure_accuracies(dataset.clips, shuffled_folds, [Variant()])
        )
        print_progress(f"ASNet on {dataset_name}: {grouped_accuracies[-1][-1].max():.1%}")
    for (name, (_, *published_percents)), accuracies in zip(
        ASNET_VARIANTS.items(), np.hstack(grouped_accuracies), strict=True
    ):
        yield [name, *map(format_cell, accuracies, published_percents)]
    shuffled_cells = map(format_cell, np.hstack(shuffled_accuracies)[0])
    yield ["ASNet, on folds that ignore the recording", *shuffled_cells]


def generate_augmentation_rows(load_dataset):
    """Yield the table of ASNet on ESC-10 with data augmentation."""
    dataset = load_dataset("ESC-10")
    yield ["ESC-10, with nine views of each clip, %", "SVM", "Forest"]
    names = "Static features only", "ASNet"
    folds = np.array(assign_folds(dataset.split_items, None))
    variants = [ASNET_VARIANTS[name][0] for name in names]
    results = asnet.measure_accuracies(dataset.clips, folds, variants, augment=True)
    for name, accuracies in zip(names, results, strict=True):
        yield [name, *map(format_cell, accuracies)]


ASNET_TABLES = {"scanning": generate_asnet_rows, "augmented": generate_augmentation_rows}
