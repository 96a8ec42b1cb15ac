"""The interfaces between a stream and the engine that runs its model."""

from typing import Protocol

from livecls.arrays import Probabilities
from livecls.audio.samples import Samples

# Arrays of shape (hops * frames_per_hop, labels), keyed by head name.
type HeadOutputs = dict[str, Probabilities]
# The key of an encoder's output, which an enrolled model's has too.
EMBEDDINGS_OUTPUT = "embeddings"


class Stepper(Protocol):
    """Runs a model's streaming step and holds the state of one stream."""

    def __call__(self, audio: Samples) -> HeadOutputs:
        """Map `audio` (hops * hop_samples,) to the probabilities of each head."""

    def reset(self) -> None:
        """Restore the initial state."""


class Engine(Protocol):
    """A loaded model, shared by all of its streams."""

    name: str  # The backend and device in use, for display, such as "onnx cpu".

    def create_stepper(self) -> Stepper:
        """Return a stepper with its own initial state."""
