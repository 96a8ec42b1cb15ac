"""List the models, show a model's card (labels, results and credits), or remove a model."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING

from livecls.cli import options as flags

if TYPE_CHECKING:
    from livecls.model_format.card import Card

EXAMPLES = """
  livecls models
  livecls models vqccm
  livecls models vqccm --json
  livecls models robot --remove
  livecls models --clear-corrections
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="show this model's card")
    parser.add_argument("--remove", action="store_true", help="delete that model of your own")
    parser.add_argument(
        "--clear-corrections",
        action="store_true",
        help="revert every correction that `livecls review` has applied",
    )
    flags.add_json_flag(parser)


def run_command(options: argparse.Namespace) -> None:
    from livecls import paths
    from livecls.cli.rendering import print_card, print_table
    from livecls.errors import ModelError
    from livecls.model_format.archive import read_card
    from livecls.model_format.lookup import find_model, get_named_models
    from livecls.runtime.example_store import clear_examples, describe_applied_corrections
    from livecls.text import print_error

    if options.clear_corrections:
        if options.model:
            raise ModelError("--clear-corrections affects every model. Omit the model name.")
        clear_examples()
        print("No corrections are applied now. The logs keep their verdicts.")
        return
    if options.remove:
        _remove_user_model(options.model)
        return
    cards = {}
    if options.model:
        cards[options.model] = read_card(find_model(options.model, None))
    else:
        for name, path in get_named_models().items():
            try:
                cards[name] = read_card(path)
            except ModelError as error:
                print_error(error)
    if options.json:
        write_cards(cards.values())
    elif options.model:
        print_card(cards[options.model])
    else:
        print_table(("model", "task", "about"), [_format_row(*item) for item in cards.items()])
        user_directory = paths.get_user_models_directory()
        print(f"\nYour own models, from `livecls teach NAME`, are in {user_directory}")
        print("For a model's labels, results and credits: livecls models MODEL")
    if not options.json and (description := describe_applied_corrections(cards.values())):
        print(f"\n{description}")


def write_cards(cards: "Iterable[Card]") -> None:
    """Write each card to standard output as a JSON line of type "model"."""
    import msgspec

    from livecls.outputs.json_lines import write_json_lines

    write_json_lines(*({"type": "model", **msgspec.to_builtins(card)} for card in cards))


def _format_row(name: str, card: "Card") -> tuple[str, str, str]:
    from livecls.model_format.lookup import get_best_model_name

    task_suffix = " (best)" if name == get_best_model_name(card.task) else ""
    return name, card.task + task_suffix, card.description


def _remove_user_model(name: str | None) -> None:
    from livecls.errors import ModelError
    from livecls.model_format.lookup import find_model, get_user_models
    from livecls.text import escape_unprintable

    if not name:
        raise ModelError("--remove requires a model name: livecls models NAME --remove")
    if (path := find_model(name, None)) not in get_user_models().values():
        raise ModelError(f"{name} is not among your own models. `livecls models` lists them.")
    path.unlink()
    print(escape_unprintable(f"Removed {path}"))
