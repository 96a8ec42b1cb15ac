"""Play, filter and correct a log's events in a web page, and apply the corrections."""

import argparse

from livecls.cli import options as flags

EXAMPLES = """
  livecls --task sounds --log home.db --save-clips clips   record events to review
  livecls review home.db
  livecls review home.db --host 0.0.0.0   for a phone too; prints an address with a token
  livecls review home.db --apply
"""
_DEFAULT_HOST, _DEFAULT_PORT = "127.0.0.1", 8765


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag = parser.add_argument
    add_flag("file", nargs="?", metavar="LOG", help="default: the `log` in your settings")
    add_flag("--host", default=_DEFAULT_HOST, help=f"the address to bind (default {_DEFAULT_HOST})")
    add_flag(
        "--port", type=int, default=_DEFAULT_PORT, help=f"default {_DEFAULT_PORT}; 0 for any port"
    )
    add_action = parser.add_mutually_exclusive_group().add_argument
    add_action("--apply", action="store_true", help="apply the log's corrections, and exit")
    add_action("--revert", action="store_true", help="revert them, and exit")
    flags.add_config_flag(parser)


def run_command(options: argparse.Namespace) -> None:
    import sqlite3

    from livecls.cli.context import load_settings
    from livecls.corrections.apply import apply_corrections, revert_corrections
    from livecls.errors import LogError
    from livecls.event_store.schema import create_log_error
    from livecls.paths import expand_user

    if not (log_name := options.file or load_settings(options)[0].log):
        raise LogError("Name the log first: livecls review LOG. `livecls --log FILE` starts one.")
    log_path = expand_user(log_name)
    if options.apply or options.revert:
        try:
            print((apply_corrections if options.apply else revert_corrections)(log_path))
        except sqlite3.Error as error:
            raise create_log_error(log_path, error) from error
        return

    from livecls.cli.session_runner import install_signal_handlers
    from livecls.servers.review.server import ReviewServer
    from livecls.text import print_error

    server = ReviewServer(log_path, options.host, options.port)
    install_signal_handlers(server.stop)
    print(f"Open {server.url} in a browser. Press Ctrl+C to stop.", flush=True)
    if not server.is_loopback:
        print_error(
            "Anyone with that address can play the clips, and the connection is not encrypted. "
            "Use it only on a network that you trust."
        )
    server.run()
