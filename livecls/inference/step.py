"""The calibrated streaming step as a torch module, for GPU inference and ONNX export."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor, nn

from livecls.errors import ModelError
from livecls.labels import is_background
from livecls.model_format.archive import ModelFile
from livecls.model_format.heads import Head
from livecls.models.network import Network
from livecls.models.registry import build_network
from livecls.models.state import StreamingState


def load_network(file: ModelFile) -> Network:
    """Return the network of `file` with its weights, frozen and in eval mode."""
    card = file.card
    network = build_network(card.architecture, card.preset, len(card.labels), card.network)
    for head in card.heads[1:]:
        network.add_head(len(head.labels), frames_per_hop=head.frames_per_hop)
    try:
        network.load_state_dict(safetensors.torch.load(file.weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise ModelError(
            f"The weights of {card.name} do not match its card. Get a fresh copy."
        ) from error
    return network.eval().requires_grad_(False)


class CalibratedStep(nn.Module):
    """A network followed by each head's temperature, background bias and activation."""

    def __init__(self, file: ModelFile) -> None:
        super().__init__()
        self.network = load_network(file)
        self.head_names = [head.name for head in file.card.heads]
        self.activations = nn.ModuleList(map(_CalibratedActivation, file.card.heads))

    def forward(
        self, audio: Tensor, state: Mapping[str, Tensor]
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Map hops * hop_samples of `audio` to each head's probabilities and the next state.

        The probabilities are (hops * frames_per_hop, labels), in the order of `head_names`.
        """
        return self.compute_outputs(audio.reshape(-1), state)

    def compute_outputs(
        self, audio: Tensor, state: Mapping[str, Tensor]
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Like `forward`, for `audio` (..., samples). The results keep its leading dimensions."""
        streaming_state = StreamingState(state)
        features = self.network.extract_features(audio, streaming_state)
        head_logits = self.network.compute_head_logits(features, streaming_state)
        probabilities = [
            activation(logits)
            for activation, logits in zip(self.activations, head_logits, strict=True)
        ]
        return probabilities, streaming_state.next_state


class _CalibratedActivation(nn.Module):
    bias: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        self._temperature, self._is_multi_label = head.calibration.temperature, head.is_multi_label
        background_mask = torch.tensor([is_background(label) for label in head.labels])
        self.register_buffer("bias", background_mask * head.calibration.background_bias)

    def forward(self, logits: Tensor) -> Tensor:
        calibrated_logits = logits / self._temperature + self.bias
        return (
            calibrated_logits.sigmoid() if self._is_multi_label else calibrated_logits.softmax(-1)
        )
