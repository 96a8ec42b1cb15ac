"""Text to speech for the data scripts, with Piper's public-domain voices and eSpeak NG."""

import io
import subprocess
from pathlib import Path

import av
import numpy as np
import onnxruntime
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

RATE_HZ = 16_000
TRAINING_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium")
DEMO_VOICE = "en_GB-cori-high"


def load_piper_voice(name: str) -> PiperVoice:
    """Download and load the voice `name`, which has the form LOCALE-SPEAKER-QUALITY."""
    locale, speaker, quality = name.split("-")
    repository_path = f"en/{locale}/{speaker}/{quality}/{name}.onnx"
    hf_hub_download("rhasspy/piper-voices", f"{repository_path}.json")
    path = Path(hf_hub_download("rhasspy/piper-voices", repository_path))
    voice = PiperVoice.load(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Idle threads busy-wait, which slows concurrent training.
    voice.session = onnxruntime.InferenceSession(path, options)
    return voice


def synthesize_with_piper(voice: PiperVoice, text: str, *, length_scale: float = 1.0) -> np.ndarray:
    """Return mono audio at `RATE_HZ`. A `length_scale` above 1 slows the speech."""
    chunks = voice.synthesize(text, SynthesisConfig(length_scale=length_scale))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return 0.5 * soxr.resample(samples, voice.config.sample_rate, RATE_HZ)


def synthesize_with_espeak(
    voice: str, text: str, *, words_per_minute: int, pitch: int
) -> np.ndarray:
    """Return mono audio at `RATE_HZ`. `pitch` is on eSpeak's scale of 0 to 99."""
    command = ["espeak-ng", "-v", voice, "-s", str(words_per_minute), "-p", str(pitch), "--stdout"]
    wav = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    samples, rate_hz = soundfile.read(io.BytesIO(wav), dtype="float32")
    return 0.5 * soxr.resample(samples, rate_hz, RATE_HZ)


def write_opus(path: Path, audio: np.ndarray, *, bit_rate: int) -> None:
    """Encode mono `audio` at `RATE_HZ`."""
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libopus", rate=RATE_HZ, layout="mono", bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(audio.astype(np.float32)[None], "flt", "mono")
        frame.sample_rate = RATE_HZ
        container.mux([*stream.encode(frame), *stream.encode(None)])
