"""Classify live audio, and show the results in a terminal UI or as JSON lines."""

import argparse
import sys

from livecls.cli import options as flags

EXAMPLES = """
  livecls --model vqccm          say yes no up down left right on off stop or go
  livecls --demo                 the same on bundled audio, with no microphone
  livecls --keyword "lights on"  any English phrase, with no training
  livecls --task sounds          coughs, knocks, sirens and more
  livecls --task scenes          the kind of place
  livecls --json --only stop,go  one JSON line for each of those words
  livecls --input talk.m4a
  ffmpeg -i talk.mkv -f wav - | livecls --input - --json
  livecls --task sounds --only dog --log dog.db --save-clips barks
  livecls --task sounds --mqtt mqtt://homeassistant.local
  livecls --on 'stop=playerctl pause'
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting_flags(parser)
    add_flag = parser.add_argument
    add_flag(
        "--version", action="store_true", dest="show_version", help="show the version and exit"
    )


def add_setting_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that override settings, which `livecls config` also accepts."""
    flags.add_model_flags(parser)
    flags.add_top_k_flag(parser)
    flags.add_json_flag(parser)
    add_flag = parser.add_argument
    add_flag(
        "--predictions", action="store_true", default=None, help="JSON, with a line for every hop"
    )
    add_flag("--theme", choices=("auto", "dark", "light"), help="the UI's colours")
    _add_input_flags(parser.add_argument_group("input"))
    _add_event_flags(parser.add_argument_group("detection"))
    _add_output_flags(parser.add_argument_group("outputs"))


def _add_input_flags(group: "argparse._ArgumentGroup") -> None:
    source_group, add_flag = group.add_mutually_exclusive_group(), group.add_argument
    source_group.add_argument("--input", help="a microphone's name or index, a file, a URL, or -")
    source_group.add_argument("--demo", action="store_true", help="listen to bundled audio")
    add_flag(
        "--rate",
        type=flags.parse_positive_int,
        metavar="HZ",
        help="the input is raw 16-bit mono samples",
    )
    add_flag(
        "--channel",
        type=flags.parse_positive_int,
        metavar="N",
        help="use only this channel, from 1",
    )
    add_flag("--wait", action="store_true", default=None, help="wait until the input is available")


def _add_event_flags(group: "argparse._ArgumentGroup") -> None:
    add_flag = group.add_argument
    flags.add_threshold_flags(group)
    add_flag(
        "--min-duration", action="append", metavar="[LABEL=]S", help="seconds that it has to last"
    )
    add_flag(
        "--wake", action="append", metavar="PHRASE", help="other keywords must follow this one"
    )
    add_flag("--wake-timeout", type=float, metavar="S", help="within this time (default 5)")
    add_flag(
        "--capture-after",
        action="append",
        metavar="PHRASE",
        help="deliver the speech after it to --on and --save-clips",
    )
    add_flag(
        "--loud",
        nargs="?",
        const=True,
        type=float,
        metavar="DB",
        help="a `loud` event above this level (default -20)",
    )


def _add_output_flags(group: "argparse._ArgumentGroup") -> None:
    add_flag = group.add_argument
    add_flag("--log", metavar="FILE", help="keep events in SQLite, for `livecls history`")
    add_flag("--save-clips", metavar="FOLDER", help="save each event's audio")
    add_flag(
        "--clip-labels", action="append", metavar="LABELS", help="only these (speech is opt-in)"
    )
    add_flag(
        "--clips-mb", type=float, metavar="MB", help="delete the oldest past this (default 500)"
    )
    add_flag("--on", action="append", metavar="LABEL=COMMAND", help="run it for each such event")
    add_flag("--on-timeout", type=float, metavar="S", help="stop a command after this (default 30)")
    add_flag("--mqtt", metavar="URL", help="report to a broker, and so to Home Assistant")
    add_flag("--mqtt-ca", metavar="FILE", help="the CA certificate for verifying the broker")
    add_flag("--name", help="this listener's name in MQTT (default: the host name)")


def run_command(options: argparse.Namespace) -> None:
    if options.show_version:
        import livecls

        print("livecls", livecls.__version__)
        return
    from livecls.cli import session_runner
    from livecls.cli.context import explain_label_errors, load_configured_models, load_settings
    from livecls.cli.session_config import SessionConfig
    from livecls.errors import NoMicrophoneError

    settings, origins = load_settings(options)
    with explain_label_errors(settings, origins):
        models = load_configured_models(settings, is_session=True)
        config = SessionConfig(settings, models, demo=options.demo, raw_rate_hz=options.rate)
    use_json = settings.json or settings.predictions or not sys.stdout.isatty()
    run_session = session_runner.run_json_session if use_json else session_runner.run_ui_session
    with session_runner.suppress_native_stderr():
        try:
            run_session(config)
        except NoMicrophoneError as error:
            hint = "add --wait to wait for one" if config.output_plan else "try `livecls --demo`"
            raise NoMicrophoneError(f"{error} Or {hint}.") from error
