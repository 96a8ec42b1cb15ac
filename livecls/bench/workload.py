"""The workloads that the benchmark runs in subprocesses.

    workload.py DETECTOR [PCM_PATH [ARGUMENT...]]   feed 80 ms chunks, and print the CPU seconds
    workload.py decode DIRECTORY                    the lower bound for processing WAV files
    workload.py capture                             the lower bound for microphone input

Without PCM_PATH the detector is only loaded. The baselines' environment also runs this file, so
livecls is imported lazily.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

_RATE_HZ = 16_000
_CHUNK_SAMPLES = 1280
_WARM_UP_CHUNKS = 25

ChunkProcessor = Callable[[Any], object]


def _load_livecls(model: str, result_attribute: str = "events") -> ChunkProcessor:
    import livecls

    stream = livecls.load(model, compute="cpu").stream(rate_hz=_RATE_HZ)
    return lambda chunk: getattr(stream.feed(chunk), result_attribute)


def _load_openwakeword() -> ChunkProcessor:
    import openwakeword

    # A single wake word is its lowest-cost configuration.
    model = openwakeword.Model([openwakeword.models["alexa"]["model_path"]])
    return lambda chunk: model.predict(chunk)


def _load_microwakeword() -> ChunkProcessor:
    from pymicro_wakeword import MicroWakeWord, MicroWakeWordFeatures, Model

    model, features = MicroWakeWord.from_builtin(Model.OKAY_NABU), MicroWakeWordFeatures()
    return lambda chunk: [
        model.process_streaming(frame) for frame in features.process_streaming(chunk.tobytes())
    ]


_DETECTOR_LOADERS: dict[str, Callable[..., ChunkProcessor]] = {
    "livecls": _load_livecls,
    "openwakeword": _load_openwakeword,
    "pymicro-wakeword": _load_microwakeword,
}


def _decode_clips(directory: str) -> None:
    from livecls.audio.decode import read_clip

    for path in Path(directory).rglob("*.wav"):
        read_clip(path, rate_hz=_RATE_HZ)


def _capture_audio() -> None:
    """Capture the default microphone at livecls's block size, resampling in the audio callback."""
    import sounddevice
    import soxr

    device = sounddevice.query_devices(kind="input")
    rate_hz, channel_count = device["default_samplerate"], min(2, device["max_input_channels"])
    resampler = soxr.ResampleStream(rate_hz, _RATE_HZ, 1)
    block_size = round(_CHUNK_SAMPLES / _RATE_HZ * rate_hz)

    def resample_block(frames: Any, *_: object) -> None:
        resampler.resample_chunk(frames[:, 0] + frames[:, -1])

    stream = sounddevice.InputStream(
        rate_hz, block_size, channels=channel_count, callback=resample_block
    )
    with suppress(KeyboardInterrupt), stream:
        time.sleep(3600)


def main(workload: str, input_path: str = "", *arguments: str) -> None:
    if workload not in _DETECTOR_LOADERS:
        return _decode_clips(input_path) if workload == "decode" else _capture_audio()
    process_chunk = _DETECTOR_LOADERS[workload](*arguments)
    if not input_path:
        return None
    chunks = list(np.fromfile(Path(input_path), np.int16).reshape(-1, _CHUNK_SAMPLES))
    for chunk in chunks[:_WARM_UP_CHUNKS]:
        process_chunk(chunk)
    start_time_s = time.process_time()
    for chunk in chunks:
        process_chunk(chunk)
    print(time.process_time() - start_time_s)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
