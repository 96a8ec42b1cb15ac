"""Teach a model your own keywords, sounds or scenes, at the microphone or from recordings."""

import argparse

from livecls.cli import options as flags

EXAMPLES = """
  livecls teach robot                        record five samples of each label, then listen
  livecls teach robot --from samples/        samples/fetch/*.wav, samples/sit/*.m4a, ...
  livecls teach robot --text "lights on"     a typed phrase; recordings of it refine it
  livecls teach house --task sounds --from clips/
  livecls teach robot --wrong mistakes/      clips that should have given no event
  livecls teach robot --remove sit
  livecls --model robot
"""
_INHERITED_SETTINGS = ("input", "channel", "sensitivity", "theme")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag = parser.add_argument
    parser.add_argument("name", metavar="NAME", help="a new model, or one to teach more")
    add_flag(
        "--from",
        dest="sample_directory",
        metavar="FOLDER",
        help="has a folder of samples for each label",
    )
    add_flag("--text", action="append", metavar="PHRASE", help="a typed phrase; repeatable")
    add_flag(
        "--task",
        choices=("keywords", "sounds", "scenes"),
        help="default: inferred from the samples",
    )
    add_flag("--wrong", action="append", metavar="FOLDER", help="clips that must give no event")
    add_flag("--remove", action="append", metavar="LABEL", help="forget this label; repeatable")
    add_flag("--out", metavar="FILE", help="keep the model here, and not among your models")
    add_flag("--overwrite", action="store_true", help="start afresh if the model exists")
    add_flag("--input", help="the microphone's name or index, or a file to play in its place")
    flags.add_config_flag(parser)
    flags.add_json_flag(parser)


def run_command(options: argparse.Namespace) -> None:
    from livecls.cli.models import write_cards
    from livecls.cli.rendering import print_saved_model
    from livecls.enrollment.api import teach
    from livecls.progress import show_transient_progress
    from livecls.text import print_error

    if options.sample_directory is None and not (options.text or options.wrong or options.remove):
        _run_guided_enrollment(options)
        return
    with show_transient_progress("Learning"):
        model = teach(
            options.name,
            options.sample_directory,
            text=options.text or (),
            task=options.task,
            wrong=options.wrong or (),
            remove=options.remove or (),
            out=options.out,
            overwrite=options.overwrite,
            on_warning=print_error,
        )
    if options.json:
        write_cards([model.file.card])
    else:
        print_saved_model(model)


def _run_guided_enrollment(options: argparse.Namespace) -> None:
    import sys

    from msgspec.structs import replace

    from livecls import paths
    from livecls.cli import session_runner
    from livecls.cli.context import load_settings
    from livecls.cli.session_config import SessionConfig
    from livecls.enrollment.storage import ModelStore
    from livecls.enrollment.workflow import EnrollmentWorkflow
    from livecls.errors import DeviceError, SettingsError
    from livecls.settings import read_settings

    workflow = EnrollmentWorkflow(
        ModelStore(options.name, options.out, overwrite=options.overwrite), options.task
    )
    if options.json or not sys.stdout.isatty():
        raise SettingsError(
            "Guided teaching needs a terminal and no --json. Pass recordings with --from."
        )
    # The user's label filters and outputs refer to other models' labels, so they are not inherited.
    user_settings, _ = load_settings(options)
    default_settings, _ = read_settings(paths.DEFAULT_SETTINGS_PATH, {})
    inherited_values = {name: getattr(user_settings, name) for name in _INHERITED_SETTINGS}
    settings = replace(default_settings, **inherited_values)
    with session_runner.suppress_native_stderr():
        try:
            session_runner.run_ui_session(SessionConfig(settings, []), workflow)
        except DeviceError as error:
            raise DeviceError(f"{error} Or teach from recordings, with --from.") from error
