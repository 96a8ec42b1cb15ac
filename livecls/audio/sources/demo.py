"""The bundled demo source: synthesized speech with timed captions."""

import msgspec

from livecls import paths
from livecls.audio.decode import Decoder
from livecls.audio.playback import AudioPlayer
from livecls.audio.sources.file import PACED_BLOCK_S, FileSource
from livecls.audio.sources.protocols import Block


class Caption(msgspec.Struct, frozen=True):
    """The transcript of the demo audio from `start_s` to `end_s`."""

    text: str
    note: str
    start_s: float
    end_s: float


class DemoSource(FileSource):
    """Reads the demo recording. If `paced`, it also plays it on the default output device."""

    def __init__(self, *, paced: bool) -> None:
        super().__init__(Decoder(paths.DEMO_DIRECTORY / "demo.opus"), "demo", paced=paced)
        captions_json = (paths.DEMO_DIRECTORY / "captions.json").read_bytes()
        self.captions = msgspec.json.decode(captions_json, type=list[Caption])
        block_samples = round(PACED_BLOCK_S * self.rate_hz)
        self._player = (
            AudioPlayer(rate_hz=self.rate_hz, block_samples=block_samples) if paced else None
        )

    def read(self, idle_s: float = 0.0) -> Block | None:
        block = super().read()
        if block is not None and self._player is not None:
            self._player.play(block.samples)
        return block

    def close(self) -> None:
        super().close()
        if self._player is not None:
            self._player.close()
