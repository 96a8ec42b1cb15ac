"""Write a baseline's "alexa" score for each 80 ms of a PCM file, in the baselines' environment.

python scripts/score_baseline.py openWakeWord|microWakeWord INPUT.pcm OUTPUT.npy
"""

import sys

import numpy as np

CHUNK_SAMPLES = 1280


def load_openwakeword():
    import openwakeword

    model = openwakeword.Model([openwakeword.models["alexa"]["model_path"]])
    return lambda chunk: max(model.predict(chunk).values())


def load_microwakeword():
    from pymicro_wakeword import MicroWakeWord, MicroWakeWordFeatures, Model

    model, features = MicroWakeWord.from_builtin(Model.ALEXA), MicroWakeWordFeatures()

    def score_chunk(chunk):
        frames = features.process_streaming(chunk.tobytes())
        return max((model.process_streaming_prob(frame) or 0 for frame in frames), default=0)

    return score_chunk


LOADERS = {"openWakeWord": load_openwakeword, "microWakeWord": load_microwakeword}

if __name__ == "__main__":
    name, input_path, output_path = sys.argv[1:]
    chunks = np.memmap(input_path, np.int16, "r").reshape(-1, CHUNK_SAMPLES)
    np.save(output_path, np.fromiter(map(LOADERS[name](), np.asarray(chunks)), np.float32))
