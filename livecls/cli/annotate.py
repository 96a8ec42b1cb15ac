"""Write a file of timed labels for each recording. Run it again to resume, or to add new files."""

import argparse
from typing import TYPE_CHECKING

from livecls.cli import options as flags

if TYPE_CHECKING:
    from livecls.annotation.analysis import Analyzer
    from livecls.annotation.start_times import TimeOptions
    from livecls.settings import Settings

EXAMPLES = """
  livecls annotate day.wav --out labels                 sounds, as labels/day.txt for Audacity
  livecls annotate recordings/ --format raven --out labels --only dog,rooster
  livecls annotate talks/ --format csv --out labels --keyword "any questions"
  livecls annotate recordings/ --out labels --log field.db --save-clips clips --timezone UTC
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag, parse_count = parser.add_argument, flags.parse_positive_int
    add_flag("paths", nargs="+", metavar="PATH", help="an audio or video file, or a directory")
    add_flag("--out", required=True, metavar="DIR", help="the directory for the label files")
    add_flag(
        "--format",
        choices=("audacity", "raven", "csv"),
        default="audacity",
        help="default audacity",
    )
    add_flag("--overwrite", action="store_true", help="also replace edited label files")
    add_flag("--jobs", type=parse_count, metavar="N", help="processes (default: one per core)")
    flags.add_model_flags(parser)
    group = parser.add_argument_group("detection (the default task is sounds)")
    flags.add_threshold_flags(group)
    add_flag = group.add_argument
    add_flag("--min-duration", action="append", metavar="[LABEL=]S", help="omit shorter events")
    add_flag("--channel", type=parse_count, metavar="N", help="use only this channel, from 1")
    add_flag = parser.add_argument_group("other outputs").add_argument
    add_flag("--log", metavar="FILE", help="also log the events, at the recording's own time")
    add_flag("--save-clips", metavar="DIR", help="save each event's audio")
    add_flag("--clip-labels", action="append", metavar="LABELS", help="save only these clips")
    add_flag("--clips-mb", type=float, metavar="MB", help="the clip quota (default 500)")
    group = parser.add_argument_group("start time for --log (default: metadata, or else the name)")
    add_flag = group.add_mutually_exclusive_group().add_argument
    add_flag("--start-time", metavar="TIME", help="of one recording, as in '2027-01-02 22:00'")
    add_flag("--time-format", metavar="FORMAT", help="of the names, as in %%y%%m%%d_%%H%%M")
    add_flag("--time-from", choices=("metadata", "name", "mtime"), help="use only this source")
    group.add_argument("--timezone", metavar="ZONE", help="as in Europe/Paris or UTC-5")


def run_command(options: argparse.Namespace) -> int:
    """Report each recording that fails, annotate the rest, and return the exit status."""
    from functools import partial
    from pathlib import Path

    from livecls.annotation.batch import Batch, BatchOptions
    from livecls.annotation.formats import LABEL_FORMATS
    from livecls.annotation.recordings import find_recordings
    from livecls.annotation.result_store import open_result_store
    from livecls.cli.context import explain_label_errors, load_settings
    from livecls.errors import SettingsError
    from livecls.paths import expand_user
    from livecls.progress import print_progress
    from livecls.text import escape_unprintable, print_error

    exit_status = 0

    def report_error(error: object) -> None:
        nonlocal exit_status
        exit_status = 1
        print_error(error)

    settings, origins = load_settings(options)
    settings, time_options = _adapt_settings(settings, options), _parse_time_options(options)
    log_path, clip_directory = (
        Path(path) if path else None for path in (settings.log, settings.save_clips)
    )
    arguments = list(map(expand_user, options.paths))
    recordings = find_recordings(
        arguments, report_error, clip_directory=clip_directory, log_path=log_path
    )
    if not recordings:
        return 1
    if options.start_time and len(recordings) > 1:
        raise SettingsError(
            f"--start-time applies to one recording, got {len(recordings)}. "
            "Annotate each separately, or use --time-format."
        )
    batch_options = BatchOptions(
        expand_user(options.out),
        LABEL_FORMATS[options.format],
        overwrite=options.overwrite,
        worker_count=options.jobs or (_count_cpus() if settings.compute == "cpu" else 1),
        log_path=log_path,
        time_options=time_options,
        has_new_clip_directory=bool(clip_directory and not clip_directory.exists()),
    )
    with explain_label_errors(settings, origins):
        analyzer = create_analyzer(settings)
    with open_result_store(batch_options.output_directory) as store:
        batch = Batch(store, analyzer, batch_options, report_error)
        try:
            batch.annotate_recordings(recordings, partial(create_analyzer, settings))
        except KeyboardInterrupt:
            print_progress("Interrupted. Run the same command to resume.")
            raise
        print(*map(escape_unprintable, batch.format_summary()), sep="\n")
    return exit_status


def create_analyzer(settings: "Settings") -> "Analyzer":
    """Load the models and thresholds of `settings`, exactly as for `livecls --input FILE`."""
    from livecls.annotation.analysis import Analyzer
    from livecls.cli.context import load_configured_models
    from livecls.cli.session_config import SessionConfig

    config = SessionConfig(settings, load_configured_models(settings, is_session=True))
    return Analyzer(config.models, config.auxiliary_models, config.output_plan.request)


def _adapt_settings(settings: "Settings", options: argparse.Namespace) -> "Settings":
    """Apply this command's defaults, and disable the outputs that only the settings file names."""
    from msgspec.structs import replace

    return replace(
        settings,
        task=settings.task or ("" if settings.model or settings.keyword else "sounds"),
        # Each worker would import torch and create its own CUDA context.
        compute="cpu" if settings.compute == "auto" else settings.compute,
        log=settings.log if options.log else "",
        save_clips=settings.save_clips if options.save_clips else "",
        clip_labels=settings.clip_labels if options.save_clips else [],
        on=[],
        mqtt="",
    )


def _parse_time_options(options: argparse.Namespace) -> "TimeOptions":
    from livecls.annotation.name_times import compile_time_format
    from livecls.annotation.start_times import TimeOptions, parse_start_time, parse_time_zone

    if options.time_format:
        compile_time_format(options.time_format)  # Raises before any recording is opened.
    return TimeOptions(
        options.time_from,
        parse_start_time(options.start_time) if options.start_time else None,
        options.time_format,
        parse_time_zone(options.timezone) if options.timezone else None,
    )


def _count_cpus() -> int:
    import os

    count: int | None = getattr(os, "process_cpu_count", os.cpu_count)()  # New in Python 3.13.
    return count or 1
