"""Show how each typed keyword is pronounced, and how often speech is expected to trigger it."""

import argparse

from livecls.cli import options as flags

EXAMPLES = """
  livecls pronounce "hey jarvis" "lights on"
  livecls pronounce "hey siobhan=HH EY SH AH V AO N"   your own phonemes, as --keyword takes them
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("phrases", nargs="+", metavar="PHRASE")
    flags.add_json_flag(parser)


def run_command(options: argparse.Namespace) -> None:
    from livecls.cli.rendering import print_table
    from livecls.outputs.json_lines import write_json_lines
    from livecls.runtime.model import load

    card = load(compute="cpu", keywords=options.phrases).card
    rows = [
        (label, list(map(" ".join, phrase.pronunciations)), phrase.false_positives_per_hour)
        for label, phrase in card.typed.items()
    ]
    if options.json:
        for label, phonemes, rate in rows:
            record = {"label": label, "phonemes": phonemes, "false_positives_per_hour": rate}
            write_json_lines({"type": "keyword", **record})
        return
    print_table(
        ("keyword", "phonemes", "false positives per hour"),
        [
            ("", variant, "") if index else (label, variant, f"{max(rate, 0.1):.1f}")
            for label, variants, rate in rows
            for index, variant in enumerate(variants)
        ],
    )
