"""The datasets of the paper comparison, loaded in the same way as by `livecls train`."""

import csv
import functools

from livecls.datasets.public_datasets import read_speech_commands
from livecls.datasets.user_dataset import UserDataset
from livecls.labels import is_background

DATASET_DIRECTORIES = {
    "Ten words": "speech_commands",
    "ESC-10": "esc10",
    "UrbanSound8K": "urbansound8k",
    "NSynth": "nsynth_test",
    "GTZAN": "gtzan",
}
WORD_DIRECTORIES = ("speech_commands", "speech_commands_more", "speech_commands_more/validation")
# The four IEMOCAP emotions that the paper uses, keyed by their code in EmoDB file names.
EMOTIONS = {"W": "angry", "N": "neutral", "T": "sad", "F": "happy"}


def generate_emotion_rows(data_directory):
    """Yield the CSV manifest of EmoDB's clips of `EMOTIONS`, starting with its header."""
    yield "path", "label", "speaker"
    for path in sorted(data_directory.glob("emodb/wav/*.wav")):
        if path.name[5] in EMOTIONS:
            yield path.absolute(), EMOTIONS[path.name[5]], path.name[:2]


def generate_word_rows(data_directory):
    """Yield the CSV manifest of all 30 words without test speakers, starting with its header."""
    yield "path", "label", "speaker", "split"
    for directory_name in WORD_DIRECTORIES:
        for entry in read_speech_commands(data_directory / directory_name).entries:
            is_word = entry.path.parent.name == entry.label and not is_background(entry.label)
            if is_word and entry.split != "report":
                split = "validation" if entry.split == "tune" else "train"
                yield entry.path.absolute(), entry.label, entry.group, split


MANIFEST_GENERATORS = {"EmoDB": generate_emotion_rows, "30 words": generate_word_rows}


@functools.cache
def load_dataset(name, data_directory, cache_directory):
    """Return the UserDataset `name`: a key of DATASET_DIRECTORIES or of MANIFEST_GENERATORS."""
    if name in DATASET_DIRECTORIES:
        return UserDataset(
            data_directory / DATASET_DIRECTORIES[name], cache_directory=cache_directory
        )
    rows = list(MANIFEST_GENERATORS[name](data_directory))
    cache_directory.mkdir(parents=True, exist_ok=True)
    manifest_path = cache_directory / f"{name}.csv"
    with manifest_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return UserDataset(manifest_path, cache_directory=cache_directory)
