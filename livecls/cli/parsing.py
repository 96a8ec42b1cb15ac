"""The command registry, argument parsing and usage errors."""

import argparse
from importlib import import_module
from types import ModuleType

TYPE_CHECKING = False  # Importing `typing` would slow `livecls --help`.
if TYPE_CHECKING:
    from typing import NoReturn

COMMANDS = {
    "classify": "one result for each whole clip",
    "annotate": "write timed labels for recordings of any length",
    "teach": "your own keywords, sounds or scenes, from five samples",
    "pronounce": "show a typed keyword's phonemes and reliability",
    "serve": "a wake word service for Home Assistant",
    "devices": "list the microphones",
    "models": "list the models, show one's card, or remove one",
    "config": "show the effective settings",
    "history": "show an event log as a timeline, counts, CSV or a report",
    "review": "play and correct a log's events in a web page",
    "train": "train a model on your own audio",
    "eval": "measure a model on held-out audio",
    "export": "write a model as plain ONNX, for use without livecls",
    "bench": "measure CPU and memory, against other keyword spotters",
    "completion": "set up the Tab key in your shell",
}
# Arguments that resemble commands, and the suffix of the equivalent `livecls` invocation.
_SUGGESTED_FLAGS = {
    "demo": " --demo",
    "help": " --help",
    "version": " --version",
    "listen": "",
    "run": "",
}


class _ArgumentParser(argparse.ArgumentParser):
    """Reports a usage error without the usage text, and with URL credentials redacted."""

    def error(self, message: str) -> "NoReturn":
        from livecls.text import escape_unprintable
        from livecls.urls import redact_all_urls

        line = escape_unprintable(redact_all_urls(message))  # `message` quotes the arguments.
        self.exit(2, f"{self.prog}: {line}\nFor examples, run: {self.prog} --help\n")


def import_command_module(command: str | None) -> ModuleType:
    """Import the module of `command`. None selects the default command, listen."""
    return import_module(f"livecls.cli.{command or 'listen'}")


def parse_arguments(arguments: list[str]) -> tuple[ModuleType, argparse.Namespace]:
    """Return the selected command's module and its options. A usage error exits with status 2."""
    command = arguments[0] if arguments and arguments[0] in COMMANDS else None
    module = import_command_module(command)
    parser = _ArgumentParser(
        prog=f"livecls {command}" if command else "livecls",
        usage=None if command else "livecls [options]\n       livecls COMMAND [options]",
        description=f"{module.__doc__}\n\nexamples:{module.EXAMPLES}",
        epilog=None if command else _format_command_list(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    module.add_arguments(parser)
    options, unknown_arguments = parser.parse_known_intermixed_args(arguments[bool(command) :])
    if unknown_arguments:
        parser.error(_describe_unknown_argument(unknown_arguments[0], parser, command))
    _reject_misplaced_urls(parser, options)
    return module, options


def _reject_misplaced_urls(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    from livecls.url_arguments import reject_url
    from livecls.urls import URL_SETTINGS

    for action in parser._actions:
        if action.dest not in URL_SETTINGS:
            name = next(iter(action.option_strings), action.metavar or action.dest)
            reject_url(str(name), getattr(options, action.dest, None))


def _describe_unknown_argument(
    argument: str, parser: argparse.ArgumentParser, command: str | None
) -> str:
    """Return the usage error for `argument`, with the most likely correction."""
    from livecls.schema import find_closest_match

    if argument.startswith("-"):
        flag = argument.partition("=")[0]
        closest_match = find_closest_match(flag, parser._option_string_actions)
        return f"there is no flag {flag}." + f" Did you mean {closest_match}?" * bool(closest_match)
    if "@" in argument and ":" not in argument:  # A URL split at a space in its password.
        return "an argument with @ has no flag. Quote a URL, or put --input before a file."
    if command:
        return f"unexpected argument {argument!r}."
    if argument in COMMANDS:
        return f"the command comes first: livecls {argument} ..."
    if argument in _SUGGESTED_FLAGS:
        return f"there is no command {argument!r}. Run: livecls{_SUGGESTED_FLAGS[argument]}"
    closest_match = None if "." in argument else find_closest_match(argument, COMMANDS)
    if closest_match:
        return f"there is no command {argument!r}. Did you mean {closest_match!r}?"
    return f"there is no command {argument!r}. To process a file, put --input before it."


def _format_command_list() -> str:
    rows = "".join(f"\n  {name:<12}{summary}" for name, summary in COMMANDS.items())
    return f"other commands (each has --help):{rows}"
