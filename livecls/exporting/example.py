"""Runs the model in this directory. It needs only: pip install numpy onnxruntime

python example.py              checks the model against its test vector
python example.py audio.wav    prints the labels detected in a 16-bit mono WAV at the model's rate
"""

import json
import os
import sys
import wave
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime

model_directory = Path(__file__).parent
card = json.loads((model_directory / "card.json").read_bytes())
rate_hz, hop_samples = card["rate_hz"], card["hop_samples"]
with wave.open(sys.argv[1] if sys.argv[1:] else str(model_directory / "test.wav")) as file:
    if (file.getnchannels(), file.getsampwidth(), file.getframerate()) != (1, 2, rate_hz):
        sys.exit(
            f"Expected 16-bit mono audio at {rate_hz} Hz. "
            f"Convert it first: ffmpeg -i FILE -ac 1 -ar {rate_hz} out.wav"
        )
    audio = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)

session = onnxruntime.InferenceSession(str(model_directory / "model.onnx"))
state = {
    spec["input"]: np.full(spec["shape"], spec["initial"], np.float32) for spec in card["state"]
}
head_names = [spec["name"] for spec in card["outputs"]]  # The primary head is first.
output_names = [*head_names, *(spec["output"] for spec in card["state"])]
is_multi_label = card["heads"][0]["activation"] == "sigmoid"
score_templates = score_phrases = None
if card["architecture"] == "taught":  # The first output is embeddings.
    import templates  # type: ignore[import-not-found]

    arrays = np.load(model_directory / "templates.npz")
    rules = templates.ScoringRules(arrays) if arrays else None
    score_templates = templates.TemplateScorer(rules) if rules else templates.ActivityScorer()
if "phrase_scorer" in card:
    import scorer  # type: ignore[import-not-found]

    arrays = np.load(model_directory / "phrases.npz")
    phrase_templates = np.split(arrays["frames"], arrays["lengths"].cumsum()[:-1])
    bank = templates.TemplateBank(phrase_templates, **card["phrase_bank"])
    match_phrases, score_phrases = (
        templates.DtwMatcher(bank),
        scorer.PhraseScorer(**card["phrase_scorer"]),
    )

steps, previous_indices = [], []
for end_index in range(hop_samples, len(audio) + 1, hop_samples):
    hop = audio[None, end_index - hop_samples : end_index]
    outputs = session.run(output_names, {"audio": hop, **state})
    state = dict(zip(state, outputs[len(head_names) :], strict=True))
    decoded = score_templates(outputs[0]) if score_templates else outputs[0]
    if score_phrases:
        decoded = score_phrases(decoded, match_phrases(outputs[0][:, :-1]))
    steps.append({**dict(zip(head_names, outputs, strict=False)), "decoded": decoded})
    (probabilities,) = decoded
    candidates = range(len(probabilities)) if is_multi_label else [probabilities.argmax()]
    indices = [i for i in candidates if probabilities[i] >= card["label_thresholds"][i]]
    for index in indices:
        if index not in previous_indices and not (label := card["labels"][index]).startswith("_"):
            print(f"{end_index / rate_hz:6.2f} s  {label}  {probabilities[index]:.2f}")
    if indices or is_multi_label:
        previous_indices = indices

if not sys.argv[1:]:
    test_vector = json.loads((model_directory / "test.json").read_bytes())
    max_error = np.max(
        [
            np.abs(np.concatenate([step[name] for step in steps]) - test_vector[name]).max()
            for name in steps[0].keys() & test_vector.keys()
        ]
    )
    if not max_error <= (tolerance := test_vector["tolerance"]):
        sys.exit(f"The output differs from the test vector by {max_error:.2g} (max {tolerance}).")
    print("The test vector matches.")
