"""Registry of network architectures. A network's module is imported on first use.

To add one, write a `Network` whose constructor takes the class count and then its options as
annotated keyword arguments, and add an entry to `_NETWORKS`.
"""

import inspect
import math
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from livecls.errors import ModelError
from livecls.model_format.network_options import LayerTable, OptionValue
from livecls.schema import format_suggestion

if TYPE_CHECKING:
    from livecls.models.network import Network

_COSCOV_OPTIONS = {"codebook": 0, "memory": 0}
# (architecture, preset) -> ("module:class" relative to this package, default options)
_NETWORKS: dict[tuple[str, str], tuple[str, Mapping[str, float]]] = {
    ("vqccm", "live"): ("vqccm.live:LiveVqccm", {}),
    ("vqccm", "paper"): ("vqccm.paper:PaperVqccm", {}),
    ("coscov", "live"): ("vqccm.live:LiveVqccm", _COSCOV_OPTIONS),
    ("coscov", "paper"): ("vqccm.paper:PaperVqccm", _COSCOV_OPTIONS),
    ("bcnn", "live"): ("bcnn.live:LiveBcnn", {}),
    ("bcnn", "paper"): ("bcnn.paper:PaperBcnn", {}),
}
# Inclusive (min, max) of each option.
_OPTION_RANGES = {
    "averaged_hops": (1, 400),
    "bands": (8, 128),
    "codebook": (0, 4096),
    "dropout": (0, 0.9),
    "memory": (0, 4096),
    "pooled_hops": (1, 400),
    "seconds": (1, 30),
    "width": (0.1, 8),
}
_TYPE_DESCRIPTIONS = {int: "an integer", float: "a number", bool: "an integer"}


def list_architectures() -> list[str]:
    """Return the names of all trainable architectures, including ASNet."""
    return [*dict.fromkeys(name for name, _ in _NETWORKS), "asnet"]


def get_option_types(architecture: str, preset: str) -> dict[str, type]:
    """Return the annotated type of each constructor option of a network."""
    constructor = _resolve_constructor(architecture, preset)
    _, *options = inspect.signature(constructor).parameters.values()
    return {option.name: option.annotation for option in options}


def build_network(
    architecture: str, preset: str, class_count: int, options: Mapping[str, OptionValue]
) -> "Network":
    """Return an untrained network. Raise `ModelError` if an option is unknown or out of range."""
    option_types = get_option_types(architecture, preset)
    typed_options = dict(options)
    for name, value in options.items():
        if name not in option_types:
            suggestion = format_suggestion(name, option_types)
            raise ModelError(f"The {preset} {architecture} has no option {name!r}. {suggestion}")
        if option_types[name] != LayerTable:  # The network validates its own layer table.
            _validate_option(name, value, option_types[name])
            typed_options[name] = option_types[name](value)
    return _resolve_constructor(architecture, preset)(class_count, **typed_options)


def _validate_option(name: str, value: OptionValue, option_type: type) -> None:
    min_value, max_value = _OPTION_RANGES.get(name, (0, 1 if option_type is bool else math.inf))
    must_be_even = name == "bands"
    if (
        not isinstance(value, int | float)
        or not min_value <= value <= max_value
        or option_type(value) != value
        or (must_be_even and value % 2)
    ):
        expected = "an even number" if must_be_even else _TYPE_DESCRIPTIONS[option_type]
        raise ModelError(f"{name} must be {expected} from {min_value} to {max_value}, got {value}.")


def _resolve_constructor(architecture: str, preset: str) -> "Callable[..., Network]":
    if (architecture, preset) not in _NETWORKS:
        raise ModelError(
            f"Unknown architecture {architecture!r} with preset {preset!r}. Upgrade livecls."
        )
    class_path, default_options = _NETWORKS[architecture, preset]
    return partial(pkgutil.resolve_name(f"{__package__}.{class_path}"), **default_options)
