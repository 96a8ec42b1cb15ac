"""Print the shell script for Tab completion of commands, flags, models and labels."""

import argparse
from collections.abc import Iterable

EXAMPLES = """
  eval "$(livecls completion bash)"          in ~/.bashrc
  eval "$(livecls completion zsh)"           in ~/.zshrc, after compinit
  livecls completion fish | source           in ~/.config/fish/config.fish
  livecls completion powershell | Out-String | Invoke-Expression
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "powershell"))


def run_command(options: argparse.Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["livecls"], shell=options.shell))


def complete_arguments() -> None:
    """Write the candidates for the shell's completion request, and exit the process."""
    import argcomplete

    from livecls.cli.parsing import COMMANDS, import_command_module

    parsers = [parser := argparse.ArgumentParser()]
    import_command_module(None).add_arguments(parser)
    subparsers = parser.add_subparsers()
    for name, summary in COMMANDS.items():
        parsers.append(subparsers.add_parser(name, help=summary))
        import_command_module(name).add_arguments(parsers[-1])
    completers = {
        "model": _complete_model_name,
        "start_from": _complete_model_name,
        "only": _complete_label,
        "clip_labels": _complete_label,
    }
    for action in (action for command_parser in parsers for action in command_parser._actions):
        if action.dest in completers and not action.choices:
            vars(action)["completer"] = completers[action.dest]
    argcomplete.autocomplete(parser, always_complete_options=False)


def _complete_model_name(prefix: str, **_: object) -> Iterable[str]:
    from argcomplete.completers import FilesCompleter

    from livecls.model_format.lookup import get_model_names

    names = [name for name in get_model_names() if name.startswith(prefix)]
    return names or FilesCompleter(["livecls"])(prefix)


def _complete_label(prefix: str, parsed_args: argparse.Namespace, **_: object) -> Iterable[str]:
    from livecls.cli.context import load_settings
    from livecls.errors import LiveclsError
    from livecls.model_format.archive import read_card
    from livecls.model_format.card import collect_event_labels
    from livecls.model_format.lookup import find_model

    try:
        settings, _origins = load_settings(parsed_args)
        cards = [read_card(find_model(name, settings.task)) for name in settings.model or [""]]
    except LiveclsError:
        return ()
    preceding_labels = prefix[: prefix.rfind(",") + 1]
    return [preceding_labels + label for label in collect_event_labels(cards)]
