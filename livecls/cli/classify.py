"""Classify each clip as a whole. Directories are searched for audio and video files."""

import argparse

from livecls.cli import options as flags

EXAMPLES = """
  livecls classify clip1.wav clip2.m4a
  livecls classify --task sounds recordings/
  livecls classify --json --top-k 3 recordings/
"""
_MIN_DISPLAYED_PROBABILITY = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("clips", nargs="+", metavar="FILE_OR_FOLDER")
    flags.add_model_flags(parser)
    flags.add_top_k_flag(parser)
    flags.add_json_flag(parser)


def run_command(options: argparse.Namespace) -> int:
    """Report each unreadable or damaged clip, classify the rest, and return the exit status."""
    import sys
    from pathlib import Path

    from livecls.audio.file_search import find_audio_files, warn_about_skipped_files
    from livecls.cli.context import load_configured_models, load_settings
    from livecls.errors import AudioError
    from livecls.labels import get_display_label
    from livecls.outputs.json_lines import serialize_clip_prediction, write_json_lines
    from livecls.progress import print_progress, track_progress
    from livecls.text import escape_unprintable, format_probability, print_error

    settings, _ = load_settings(options)
    models, exit_status = load_configured_models(settings), 0
    files: list[Path] = []
    skipped_files: list[Path] = []
    for argument in options.clips:
        try:
            files += find_audio_files(Path(argument), skipped_files.append)
        except AudioError as error:
            print_error(error)
            exit_status = 1
    if not files:
        return exit_status
    warn_about_skipped_files(skipped_files, "classify")
    if sys.stdout.isatty() and not (
        settings.json or settings.model or settings.task or settings.keyword
    ):
        print_progress(
            f"{models[0].name} detects only ten keywords. For other audio, add --task sounds."
        )
    for file in files if sys.stdout.isatty() else track_progress(files, "Classifying"):
        errors: list[AudioError] = []
        try:
            results = [
                model.classify(file, top_k=settings.top_k, on_damage=errors.append)
                for model in models
            ]
        except AudioError as error:
            results, errors = [], [error]
        if errors:
            print_error(errors[0])
            exit_status = 1
        if settings.json or not sys.stdout.isatty():
            write_json_lines(*(serialize_clip_prediction(result, str(file)) for result in results))
            continue
        for result in results:
            ranking = ", ".join(
                f"{get_display_label(label)} {format_probability(probability)}"
                for rank, (label, probability) in enumerate(result.top)
                if rank == 0 or probability >= _MIN_DISPLAYED_PROBABILITY
            )
            model_suffix = f" ({result.model})" if len(models) > 1 else ""
            print(escape_unprintable(f"{file}{model_suffix}: {ranking}"))
    return exit_status
