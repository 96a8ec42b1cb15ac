"""The network interface that training, export and the inference engines use."""

from collections.abc import Mapping

from torch import Tensor, nn

from livecls.errors import ModelError
from livecls.models.state import StreamingState

WARM_UP_S = 0.32  # Events are suppressed for this long after the start of a stream.


class Network(nn.Module):
    """A streaming classifier that outputs one row of logits per `hop_samples` of audio.

    `window_s` is the receptive field in seconds.
    """

    rate_hz: int
    hop_samples: int
    window_s: float

    @property
    def clip_samples(self) -> int:
        """The receptive field in samples, rounded down to a multiple of `hop_samples`."""
        return round(self.window_s * self.rate_hz) // self.hop_samples * self.hop_samples

    def forward(
        self, audio: Tensor, state: Mapping[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Map audio (..., samples) to logits (..., hops, classes) and the next state.

        An empty `state` starts a new stream.
        """
        streaming_state = StreamingState(state)
        features = self.extract_features(audio, streaming_state)
        return self.compute_logits(features, streaming_state), streaming_state.next_state

    def add_head(self, label_count: int, *, frames_per_hop: int = 1) -> None:
        """Append an untrained head. Raise `ModelError` if the network supports only one."""
        raise ModelError(f"{type(self).__name__} supports only one head. Use the live preset.")

    def compute_head_logits(self, frames: Tensor, state: StreamingState) -> list[Tensor]:
        """Return each head's logits (..., hops * frames_per_hop, labels), the primary one first."""
        return [self.compute_logits(frames, state)]

    def extract_features(self, audio: Tensor, state: StreamingState) -> Tensor:
        """Run the front end, which needs float32: (..., samples) -> (..., frames, features)."""
        raise NotImplementedError

    def compute_logits(self, frames: Tensor, state: StreamingState) -> Tensor:
        """Run the backbone and primary head: (..., frames, features) -> (..., hops, classes)."""
        raise NotImplementedError


class BackboneNetwork(Network):
    """A backbone that outputs one embedding per hop, which all heads share.

    The heads after the primary one are linear, and their weights are stored as `auxiliary_heads.N`.
    """

    embedding_size: int

    def __init__(self) -> None:
        super().__init__()
        self.auxiliary_heads = nn.ModuleList()

    def add_head(self, label_count: int, *, frames_per_hop: int = 1) -> None:
        self.auxiliary_heads.append(_FrameHead(self.embedding_size, label_count, frames_per_hop))

    def compute_logits(self, frames: Tensor, state: StreamingState) -> Tensor:
        return self.apply_primary_head(self.compute_embeddings(frames, state), state)

    def compute_head_logits(self, frames: Tensor, state: StreamingState) -> list[Tensor]:
        embeddings = self.compute_embeddings(frames, state)
        auxiliary_logits = [head(embeddings) for head in self.auxiliary_heads]
        return [self.apply_primary_head(embeddings, state), *auxiliary_logits]

    def compute_embeddings(self, frames: Tensor, state: StreamingState) -> Tensor:
        """Run the backbone: (..., frames, features) -> (..., hops, embedding_size)."""
        raise NotImplementedError

    def apply_primary_head(self, embeddings: Tensor, state: StreamingState) -> Tensor:
        """Map (..., hops, embedding_size) to logits (..., hops, classes)."""
        raise NotImplementedError


class _FrameHead(nn.Linear):
    """Maps (..., hops, embedding_size) to logits (..., hops * frames_per_hop, label_count)."""

    def __init__(self, embedding_size: int, label_count: int, frames_per_hop: int) -> None:
        super().__init__(embedding_size, frames_per_hop * label_count)
        self._label_count = label_count

    def forward(self, embeddings: Tensor) -> Tensor:
        return super().forward(embeddings).reshape(*embeddings.shape[:-2], -1, self._label_count)


class WindowedNetwork(Network):
    """A fixed-length clip classifier, streamed by sliding a window of `seconds` one hop at a time.

    Its streaming state is the audio that consecutive windows overlap in.
    """

    def __init__(self, *, rate_hz: int, seconds: int) -> None:
        super().__init__()
        hops_per_second = 8 if seconds == 1 else 4
        self.rate_hz, self.window_s = rate_hz, seconds
        self.hop_samples, self._window_hops = rate_hz // hops_per_second, seconds * hops_per_second

    def extract_features(self, audio: Tensor, state: StreamingState) -> Tensor:
        hops = audio.reshape(*audio.shape[:-1], -1, self.hop_samples)
        return state.extract_windows("audio", hops, kernel_size=self._window_hops)

    def compute_logits(self, frames: Tensor, state: StreamingState) -> Tensor:
        logits = self.compute_clip_logits(frames.reshape(-1, frames.shape[-1]))
        return logits.reshape(*frames.shape[:-2], -1, logits.shape[-1])

    def compute_clip_logits(self, clips: Tensor) -> Tensor:
        """Classify a batch of clips: (clips, samples) -> (clips, classes)."""
        raise NotImplementedError
