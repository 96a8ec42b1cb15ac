"""Reuse of a trained network's weights in one that has other labels or more layers."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from livecls.errors import SettingsError
from livecls.labels import casefold_label
from livecls.models.network import BackboneNetwork, Network
from livecls.models.vqccm.cosine import CosineConv
from livecls.models.vqccm.live import FIRST_LAYER_NUMBER, LiveVqccm

# The batch norm scale of an inserted residual layer. From 0.05, most of its channels die: their
# scale and bias fall before their filters have learned anything.
_INSERTED_LAYER_SCALE = 0.5
_LAYER_PATTERN = re.compile(r"^(convs\.|(?:readers|writers)\.layer)(\d+)")


@torch.no_grad()
def transfer_weights(
    base: Network, base_classes: Sequence[str], network: Network, classes: Sequence[str]
) -> None:
    """Copy the weights of `base` into the untrained `network`, in place.

    The classes that both have keep their logits, unless layers are inserted: added channels start
    with no effect on the existing ones. A codebook of another size is not copied.
    """
    targets, layer_indices = network.state_dict(), _match_layers(base, network)
    if isinstance(network, LiveVqccm):
        for index in set(range(len(network.convs))) - set(layer_indices):
            targets[f"convs.{index}.norm.weight"].fill_(_INSERTED_LAYER_SCALE)
    base_rows = {casefold_label(label): row for row, label in enumerate(base_classes)}
    row_pairs = [
        (row, base_rows[key])
        for row, key in enumerate(map(casefold_label, classes))
        if key in base_rows
    ]
    has_same_codebook = _get_codebook_shape(base) == _get_codebook_shape(network)
    for base_name, source in base.state_dict().items():
        name = _rename_layer(base_name, layer_indices)
        is_dropped_head = name.startswith("auxiliary_heads.") and name not in targets
        if is_dropped_head or (name.startswith("quantiser.") and not has_same_codebook):
            continue
        target = targets.get(name)
        if target is not None and name.startswith("head."):
            for row, base_row in row_pairs:
                _copy_into_corner(source[base_row, None], target[row, None], name)
        else:
            _copy_into_corner(source, target, name)


def freeze_lower_layers(network: Network, trainable_layer_count: int) -> None:
    """Freeze all of a `live` network but its heads and last `trainable_layer_count` layers."""
    if not isinstance(network, BackboneNetwork):
        raise SettingsError("trainable_layers needs a live network. Remove it from the recipe.")
    layers = list(
        network.get_submodule("convs" if isinstance(network, LiveVqccm) else "beads").children()
    )
    network.requires_grad_(False)
    trainable_layers = layers[max(0, len(layers) - trainable_layer_count) :]
    for module in (*trainable_layers, network.get_submodule("head"), network.auxiliary_heads):
        module.requires_grad_()


def _get_codebook_shape(network: Network) -> torch.Size | None:
    codebook = network.state_dict().get("quantiser.codebook")
    return None if codebook is None else codebook.shape


def _match_layers(base: Network, network: Network) -> list[int]:
    """Return the index in `network` of each layer of `base`: the next with the same taps."""
    if not (isinstance(base, LiveVqccm) and isinstance(network, LiveVqccm)):
        return []
    base_taps, taps = (
        [
            (conv.kernel_size, conv.stride, conv.dilation)
            for conv in source.convs
            if isinstance(conv, CosineConv)
        ]
        for source in (base, network)
    )
    indices: list[int] = []
    for base_index, layer_taps in enumerate(base_taps):
        start = indices[-1] + 1 if indices else 0
        if layer_taps not in taps[start:]:
            raise SettingsError(
                f"layers must include the base model's in order, and has no match for its "
                f"layers[{base_index}] with (kernel_size, stride, dilation) = {layer_taps}. "
                "Add that layer, or omit --start-from."
            )
        indices.append(taps.index(layer_taps, start))
    return indices


def _rename_layer(name: str, layer_indices: Sequence[int]) -> str:
    if not (layer_indices and (match := _LAYER_PATTERN.match(name))):
        return name
    offset = FIRST_LAYER_NUMBER if match[1].endswith("layer") else 0
    return f"{match[1]}{layer_indices[int(match[2]) - offset] + offset}{name[match.end() :]}"


def _copy_into_corner(source: Tensor, target: Tensor | None, name: str) -> None:
    """Overwrite the leading elements of `target`, and zero those rows' weights for new inputs."""
    if target is None or any(map(int.__gt__, source.shape, target.shape)):
        raise SettingsError(
            f"The network must be at least as large as the base model, whose {name} has shape "
            f"{tuple(source.shape)}. Use its layers and width, or omit --start-from."
        )
    if source.shape != target.shape and source.dim() == 2 and not name.endswith("frequency"):
        target *= source.std() / target.std()  # Weight decay and batch norm determine the scale.
        target[: len(source)] = 0
    target[tuple(map(slice, source.shape))] = source
