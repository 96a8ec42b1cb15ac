"""What a model file of each architecture contains."""

from typing import NamedTuple

ASNET_ARCHITECTURE = "asnet"
TEMPLATE_ARCHITECTURE = "taught"  # An encoder with enrolled templates.
LEVEL_ARCHITECTURE = "level"  # The level threshold that emits the `loud` event.
GRAPH_MEMBER, WEIGHTS_MEMBER, ARRAYS_MEMBER = "model.onnx", "weights.safetensors", "arrays.npz"
WEIGHT_GRAPH_MEMBER = "weights.onnx"


class ArchitectureFormat(NamedTuple):
    """The archive members and capabilities of an architecture. The defaults describe a network."""

    required_members: tuple[str, ...] = (GRAPH_MEMBER, WEIGHTS_MEMBER)
    # Without a weight graph, as in version 1, the graph has its own copy of the weights.
    optional_members: tuple[str, ...] = (WEIGHT_GRAPH_MEMBER,)
    is_network: bool = True  # Only a network can have a sigmoid head or several heads.
    is_enrollable: bool = False
    has_default_codebook: bool = False


_NETWORK_FORMAT = ArchitectureFormat()
_FORMATS = {
    "vqccm": ArchitectureFormat(has_default_codebook=True),
    ASNET_ARCHITECTURE: ArchitectureFormat((ARRAYS_MEMBER,), (), is_network=False),
    # The scene encoder runs in NumPy, and has no graph.
    TEMPLATE_ARCHITECTURE: ArchitectureFormat(
        (ARRAYS_MEMBER,), (GRAPH_MEMBER,), is_network=False, is_enrollable=True
    ),
    LEVEL_ARCHITECTURE: ArchitectureFormat(is_network=False),
}


def get_architecture_format(architecture: str) -> ArchitectureFormat:
    """Return the format of `architecture`. Any unlisted one is a network with an ONNX graph."""
    return _FORMATS.get(architecture, _NETWORK_FORMAT)
