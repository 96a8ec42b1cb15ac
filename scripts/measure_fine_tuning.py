"""Compare `train --start-from` with `teach`, on 20 clips of each of five classes.

    python scripts/measure_fine_tuning.py DATA

No bundled model has these classes, and no default was chosen on them.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import livecls
from livecls import paths
from livecls.audio.decode import read_clip
from livecls.audio.samples import RATE_HZ
from livecls.datasets.recipe_datasets import load_recipe_corpus, read_recipe
from livecls.evaluation.conditions import TrialSegment
from livecls.evaluation.scoring import Trial, compute_clip_results, rank_clips

CLIPS_PER_CLASS = 20
# For each task: labels, and globs of training and test clips from different speakers or recordings.
EXPERIMENTS = {
    "keywords": (
        ("seven", "sheila", "six", "three", "wow"),
        "speech_commands_more/{}/*.wav",
        "speech_commands_more/validation/{}/*.wav",
    ),
    "sounds": (
        ("blender", "chopping", "cutlery", "frying-pan", "microwave"),
        "kitchen20/{}/[0-2]-*.wav",
        "kitchen20/{}/[34]-*.wav",
    ),
}
COMMANDS = {
    "train --start-from vqccm": ("train", "--start-from", "vqccm", "--compute", "cpu"),
    "teach": ("teach", "taught", "--from"),
}


def copy_training_clips(data_directory, task, output_directory):
    labels, pattern, _ = EXPERIMENTS[task]
    for label in labels:
        files = sorted(data_directory.glob(pattern.format(label)))
        (output_directory / label).mkdir(parents=True)
        for index, path in enumerate(random.Random(0).sample(files, len(files))[:CLIPS_PER_CLASS]):
            shutil.copy(path, output_directory / label / f"{index}.wav")


def measure_model(model, data_directory, speech):
    """Return table cells for accuracy on the test clips and false positives in `speech`."""
    labels, _, pattern = EXPERIMENTS[model.card.task]
    clips = [
        (label, read_clip(path, rate_hz=RATE_HZ))
        for label in labels
        for path in data_directory.glob(pattern.format(label))
    ]
    accuracy = compute_clip_results(rank_clips(model, clips), model.labels).accuracy
    counts = Trial(model, (TrialSegment(c.get_samples()) for c in speech)).count_false_positives()
    return f"{accuracy:.1%} of {len(clips)} | {counts.events} in {counts.hours:.1f} h"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=paths.get_user_cache_directory())
    options = parser.parse_args()
    configs = [
        config for config in read_recipe("vqccm-keywords")[1] if config.name == "librispeech"
    ]
    speech = load_recipe_corpus(
        configs, "report", data_directory=options.data, cache_directory=options.cache
    ).get_clips("speech")
    print("| Task | Command | Wall time | Accuracy | False positives in speech |")
    for task in EXPERIMENTS:
        for title, arguments in COMMANDS.items():
            with tempfile.TemporaryDirectory() as directory:
                clip_directory, model_path = Path(directory, "clips"), Path(directory, "m.livecls")
                copy_training_clips(options.data, task, clip_directory)
                flags = [clip_directory, "--task", task, "--out", model_path]
                flags += ["--cache", Path(directory, "cache")] * (arguments[0] == "train")
                start_s = time.monotonic()
                command = [sys.executable, "-m", "livecls", *arguments, *flags]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                duration_s = time.monotonic() - start_s
                cells = measure_model(livecls.load(model_path, compute="cpu"), options.data, speech)
            print(f"| {task} | `{title}` | {duration_s:.0f} s | {cells} |", flush=True)


if __name__ == "__main__":
    main()
