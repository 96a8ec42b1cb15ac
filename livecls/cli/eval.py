"""Evaluate a model on held-out audio: clip accuracy, recall, false positives and calibration."""

import argparse
from typing import TYPE_CHECKING

from livecls.cli import options as flags

if TYPE_CHECKING:
    from livecls.datasets.corpus import Corpus
    from livecls.evaluation.recordings import RecordingResults
    from livecls.model_format.card import ClipResults
    from livecls.runtime.model import Model

EXAMPLES = """
  livecls eval recordings/ --keyword "lights on"     list its misses and false positives
  livecls eval clips/ --model mine.livecls --html report.html
  livecls eval speech_commands/ --model vqccm --model bcnn --json
  livecls eval ESC-50/ --model mine.livecls --cross-validate --minutes 5
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data_flags(parser)
    flags.add_model_flags(parser)
    flags.add_json_flag(parser)
    add_flag = parser.add_argument
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument(
        "--clips-only", action="store_true", help="skip the slow streaming evaluation"
    )
    mode_group.add_argument(
        "--cross-validate", action="store_true", help="retrain the model's recipe for each fold"
    )
    add_flag(
        "--folds", type=flags.parse_positive_int, metavar="K", help="default: the dataset's, or 5"
    )
    add_flag("--html", metavar="FILE", help="also write a report with plots")
    add_flag("--overwrite", action="store_true", help="replace that file if it is HTML")


def run_command(options: argparse.Namespace) -> None:
    import msgspec

    from livecls.cli.context import load_configured_models, load_settings, require_train_extra
    from livecls.cli.rendering import print_recording_results, print_results
    from livecls.errors import SettingsError
    from livecls.file_kinds import FileKind
    from livecls.output_file import OutputFile
    from livecls.outputs.json_lines import write_json_lines
    from livecls.text import escape_unprintable

    if not options.cross_validate and (options.folds or options.steps or options.minutes):
        raise SettingsError("--folds, --steps and --minutes require --cross-validate. Add it.")
    if options.cross_validate and options.recipe:
        raise SettingsError("--cross-validate uses the recipe in the model's card. Omit --recipe.")
    html_output = options.html and OutputFile(
        options.html,
        FileKind.HTML,
        flag="--html",
        overwrite=options.overwrite,
        other_paths=(options.data, options.recipe, options.config, options.cache),
    )
    settings, _ = load_settings(options)
    with require_train_extra():
        if html_output:
            from livecls.pages import render_html_page
            from livecls.reports.section import render_model_section
        models = load_configured_models(settings)
        evaluations = [
            _run_evaluation(model, options, compute=settings.compute) for model in models
        ]
        if html_output:  # Write it before printing: a broken stdout pipe ends the command.
            sections = [
                render_model_section(model, results, corpus)
                for model, (results, corpus, _) in zip(models, evaluations, strict=True)
            ]
            with html_output.open_writer() as file:
                file.write(render_html_page("livecls results", sections))
    for model, (results, _, recording_results) in zip(models, evaluations, strict=True):
        if settings.json:
            record = {"type": "results", "model": model.name, **msgspec.to_builtins(results)}
            write_json_lines(record | {"recordings": msgspec.to_builtins(recording_results)})
        else:
            print(escape_unprintable(model.name))
            print_results(results, model.card.thresholds)
            if recording_results:
                print_recording_results(recording_results)


def _run_evaluation(
    model: "Model", options: argparse.Namespace, *, compute: str
) -> "tuple[ClipResults, Corpus, RecordingResults | None]":
    """Return the results, the held-out corpus, and the errors on a user's own recordings."""
    from pathlib import Path

    from livecls.cli.context import get_budget_overrides, get_cache_directory
    from livecls.datasets.recipe_datasets import (
        find_bundled_datasets,
        load_recipe_corpus,
        read_recipe,
    )
    from livecls.datasets.user_dataset import UserDataset
    from livecls.evaluation.recordings import evaluate_recordings
    from livecls.evaluation.scoring import evaluate_clips

    def evaluate_corpus(corpus: "Corpus") -> "ClipResults":
        if options.clips_only:
            return evaluate_clips(model, corpus)
        from livecls.evaluation.runner import evaluate_model

        return evaluate_model(model, corpus)

    data_path, cache_directory = Path(options.data), get_cache_directory(options)
    if options.recipe:
        _, dataset_specs = read_recipe(options.recipe)
    else:
        dataset_specs = find_bundled_datasets(data_path, model.name)
    if dataset_specs and not options.cross_validate:
        corpus = load_recipe_corpus(
            dataset_specs, "report", data_directory=data_path, cache_directory=cache_directory
        )
        return evaluate_corpus(corpus), corpus, None
    dataset = UserDataset(data_path, cache_directory=cache_directory, group_pattern=options.group)
    corpus = dataset.create_held_out_corpus(
        model.card.task, model.labels, model.file.training_hashes
    )
    if options.clips_only:
        return evaluate_corpus(corpus), corpus, None
    if not options.cross_validate:
        clips = dataset.list_held_out_clips(model.file.training_hashes)
        return evaluate_corpus(corpus), corpus, evaluate_recordings(model, clips)
    from livecls.training.cross_validation import cross_validate
    from livecls.training.distributed import open_distributed_context

    with open_distributed_context(compute) as distributed_context:
        results = cross_validate(
            model.card,
            dataset,
            training_overrides=get_budget_overrides(options),
            fold_count=options.folds,
            cache_directory=cache_directory,
            context=distributed_context,
        )
    return results, corpus, None
