"""Flags shared by several commands. Each defaults to None, so that the settings file applies."""

import argparse
import re


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """Add --model, --task, --keyword, --compute and --config."""
    add_flag = parser.add_argument
    add_flag("--model", action="append", help="a name from `livecls models`, or a file; repeatable")
    add_flag("--task", choices=("keywords", "sounds", "scenes"), help="alone, picks the best model")
    add_flag("--keyword", action="append", metavar="PHRASE", help="a phrase to detect; repeatable")
    add_flag("--compute", choices=("auto", "cpu", "cuda", "mps"), help="where the model runs")
    add_config_flag(parser)


def add_threshold_flags(group: "argparse._ArgumentGroup") -> None:
    """Add --sensitivity, --threshold, --cooldown and --only."""
    add_flag = group.add_argument
    add_flag(
        "--sensitivity",
        type=int,
        choices=range(1, 10),
        metavar="1-9",
        help="1 has fewest false alarms, 9 fewest misses (default 5)",
    )
    add_flag("--threshold", action="append", metavar="[LABEL=]P", help="the confidence events need")
    add_flag(
        "--cooldown", action="append", metavar="[LABEL=]S", help="seconds before it may fire again"
    )
    add_flag(
        "--only", action="append", metavar="LABELS", help="only these give events, as in stop,go"
    )


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a settings file, in place of your own")


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", default=None, help="print JSON lines")


def add_top_k_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top-k", type=parse_positive_int, metavar="K", help="labels to rank (default 5)"
    )


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    """Add the dataset argument and the flags that `train` and `eval` share."""
    add_flag = parser.add_argument
    parser.add_argument(
        "data", metavar="DATA", help="a folder of class folders, a CSV file, or a known data set"
    )
    add_flag("--recipe", help="a TOML file, or a bundled model's id")
    add_flag("--group", metavar="REGEX", help="finds the speaker or recording in each clip's path")
    add_flag(
        "--steps", type=parse_positive_int, metavar="N", help="stop training after this many steps"
    )
    add_flag("--minutes", type=float, metavar="M", help="stop training after this long")
    add_flag("--cache", metavar="FOLDER", help="for decoded audio and checkpoints")


def parse_assignment(text: str) -> tuple[str, bool | int | float]:
    """Parse NAME=VALUE, where VALUE is a number, true or false."""
    import json

    name, _, value = text.rpartition("=")
    try:
        parsed_value = json.loads(re.sub(r"^\.", "0.", value.lower()))  # JSON rejects ".5".
        if name and isinstance(parsed_value, int | float):
            return name.strip(), parsed_value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not NAME=NUMBER, NAME=true or NAME=false")


def parse_network_option(text: str) -> tuple[str, object]:
    """Parse OPTION=VALUE, where VALUE is a number, true, false or a TOML array."""
    import tomllib

    name, _, value = text.partition("=")
    if not value.lstrip().startswith(("[", "{")):
        return parse_assignment(text)
    try:
        return name.strip(), tomllib.loads(f"value={value}")["value"]
    except tomllib.TOMLDecodeError as error:
        raise argparse.ArgumentTypeError(
            f"the value of {name.strip()} is not a TOML array such as "
            "'[{channels=96, kernel_size=8, stride=8}]'"
        ) from error


def parse_positive_int(text: str) -> int:
    """Parse a decimal integer >= 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer above 0")
    return int(text)


def parse_comma_separated(text: str) -> list[str]:
    """Split `text` at commas, stripping whitespace and dropping empty items."""
    return [part.strip() for part in text.split(",") if part.strip()]
