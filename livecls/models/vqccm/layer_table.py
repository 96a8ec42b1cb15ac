"""The `layers` option of the live VQCCM: its schema, default and validation."""

from collections.abc import Mapping, Sequence

import msgspec

from livecls.errors import ModelError
from livecls.model_format.network_options import LayerTable
from livecls.models.layers import FRAMES_PER_HOP
from livecls.schema import format_suggestion

DEFAULT_LAYERS: LayerTable = (
    {"channels": 96, "kernel_size": 5, "stride": 2},
    {"channels": 96, "kernel_size": 3, "writes_memory": True},
    {"channels": 128, "kernel_size": 5, "stride": 2},
    {"channels": 128, "kernel_size": 3},
    {"channels": 128, "kernel_size": 5, "stride": 2, "reads_memory": True, "writes_memory": True},
    {"channels": 128, "kernel_size": 3, "dilation": 2},
    {"channels": 128, "kernel_size": 3, "dilation": 4, "reads_memory": True},
)
_MAX_LAYER_COUNT = 32
_MAX_WEIGHT_COUNT = 64_000_000
# Inclusive (min, max) of each integer parameter. The other parameters are booleans.
_PARAMETER_RANGES = {
    "channels": (8, 1024),
    "kernel_size": (1, 16),
    "stride": (1, FRAMES_PER_HOP),
    "dilation": (1, 16),
}


class LayerConfig(msgspec.Struct, frozen=True, kw_only=True):
    """One cosine convolution. `frames_per_hop` is its output rate, which the strides determine."""

    channels: int
    kernel_size: int
    stride: int = 1
    dilation: int = 1
    reads_memory: bool = False
    writes_memory: bool = False
    frames_per_hop: int = FRAMES_PER_HOP


_PARAMETER_NAMES = (*_PARAMETER_RANGES, "reads_memory", "writes_memory")


def parse_layer_table(
    table: LayerTable, *, bands: int, width: float, memory: int
) -> list[LayerConfig]:
    """Return the layers of `table`, with their channel counts multiplied by `width`.

    Raise `ModelError` if the table is invalid, or too large with `bands` inputs and a memory of
    size `memory`. Nothing is allocated before that check.
    """
    if not isinstance(table, Sequence) or not 1 <= len(table) <= _MAX_LAYER_COUNT:
        actual = f"{len(table)} rows" if isinstance(table, Sequence) else table
        raise ModelError(
            f"layers must be a list of 1 to {_MAX_LAYER_COUNT} rows such as "
            f"{{channels = 96, kernel_size = 3}}, got {actual}."
        )
    layers, total_stride = [], 1
    for index, row in enumerate(table):
        layer = _parse_row(row, name=f"layers[{index}]")
        total_stride *= layer.stride
        channels, frames_per_hop = round(layer.channels * width), FRAMES_PER_HOP // total_stride
        layers.append(
            msgspec.structs.replace(layer, channels=channels, frames_per_hop=frames_per_hop)
        )
    if total_stride != FRAMES_PER_HOP:
        raise ModelError(
            f"The strides in layers must multiply to {FRAMES_PER_HOP}, the frames per hop, "
            f"got {total_stride}."
        )
    _validate_memory_access(layers, memory)
    if (weight_count := _count_weights(layers, bands, memory)) > _MAX_WEIGHT_COUNT:
        raise ModelError(
            f"layers must have at most {_MAX_WEIGHT_COUNT:,} weights, got {weight_count:,}. "
            "Reduce channels, kernel_size, width or memory."
        )
    return layers


def _parse_row(row: Mapping[str, bool | int], *, name: str) -> LayerConfig:
    for key, value in row.items():
        if key not in _PARAMETER_NAMES:
            suggestion = format_suggestion(key, _PARAMETER_NAMES)
            raise ModelError(f"{name} has no parameter {key!r}. {suggestion}")
        if key in _PARAMETER_RANGES:
            min_value, max_value = _PARAMETER_RANGES[key]
            if type(value) is not int or not min_value <= value <= max_value:
                raise ModelError(
                    f"{name}.{key} must be an integer from {min_value} to {max_value}, got {value}."
                )
        elif not isinstance(value, bool):
            raise ModelError(f"{name}.{key} must be true or false, got {value}.")
    if not {"channels", "kernel_size"} <= row.keys():
        raise ModelError(f"{name} must set both channels and kernel_size.")
    layer = msgspec.convert(row, LayerConfig)
    if layer.kernel_size < layer.stride:
        raise ModelError(
            f"{name}.kernel_size must be at least its stride of {layer.stride}, "
            f"got {layer.kernel_size}."
        )
    return layer


def _validate_memory_access(layers: list[LayerConfig], memory: int) -> None:
    """Reject a reader above the hop rate, and memory parameters that would get no gradient."""
    for index, layer in enumerate(layers):
        if layer.reads_memory and layer.frames_per_hop != 1:
            raise ModelError(
                f"layers[{index}].reads_memory requires 1 frame per hop, got "
                f"{layer.frames_per_hop}. Move it to the last strided layer, or a later one."
            )
        has_later_reader = any(later.reads_memory for later in layers[index + 1 :])
        if memory and layer.writes_memory and not has_later_reader:
            raise ModelError(
                f"layers[{index}].writes_memory requires a later layer with reads_memory = true."
            )
    if memory and not any(layer.reads_memory for layer in layers):
        raise ModelError(
            f"memory = {memory} requires a layer with reads_memory = true. "
            "Add one to layers, or set memory = 0."
        )


def _count_weights(layers: list[LayerConfig], in_channels: int, memory: int) -> int:
    """Return the filter taps and matrix elements of `layers` and their memory access."""
    weight_count = 0
    for layer in layers:
        memory_taps = layer.reads_memory + layer.writes_memory * max(2, layer.frames_per_hop)
        weight_count += layer.channels * (in_channels * layer.kernel_size + memory * memory_taps)
        in_channels = layer.channels
    return weight_count
