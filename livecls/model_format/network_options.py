"""The type of a network's constructor options, as a recipe and a card store them."""

from collections.abc import Mapping, Sequence

LayerTable = Sequence[Mapping[str, bool | int]]  # One row per layer, keyed by parameter name.
OptionValue = bool | int | float | list[dict[str, bool | int]]
NetworkOptions = dict[str, OptionValue]
