"""Compute phone-level forced alignments of the word teacher's training speech with PocketSphinx.

Writes DATA/alignments.jsonl. Requires `pip install pocketsphinx`, and eSpeak NG for words that are
missing from the PocketSphinx dictionary.

    python scripts/align_speech.py DATA
"""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from multiprocessing import Pool
from pathlib import Path

import msgspec
import numpy as np
from pocketsphinx import Decoder

from livecls import paths
from livecls.datasets.cache import compute_files_digest, load_clips
from livecls.datasets.corpus import Clip
from livecls.datasets.recipe_datasets import list_dataset_files, read_recipe, read_transcripts
from livecls.files import replace_atomically
from livecls.training.encoders.alignments import (
    ALIGNMENT_FRAME_SAMPLES,
    ALIGNMENTS_FILE_NAME,
    Alignment,
    Phone,
)

# Further clips of these small vocabularies would only increase the run time.
MAX_CLIPS_PER_WORD = {"speech_commands": 350, "arabic_speech_commands": 125}
# The closest ARPAbet phones for each Arabic word (model-labelled), by its English directory name.
ARABIC_PRONUNCIATIONS = {
    "backward": "HH AH L F", "close": "IH G L AA K", "digit": "R AH K M",
    "direction": "IH T IH JH AE HH", "down": "AE S F AE L", "enter": "IH D HH AA L",
    "forward": "AE M AE M", "left": "Y AE S AA R", "move": "T AE HH R IY K",
    "next": "AE T AE L IY", "no": "L AE", "ok": "M UW AE F IH K", "options": "HH IH Y AA R AA T",
    "previous": "AE S AE B IH K", "receive": "IH S T IH K B AE L", "right": "Y AE M IY N",
    "rotate": "T AE D W IY R", "send": "IH R S AE L", "up": "AA L AE", "yes": "N AA AA M",
}  # fmt: skip
ARPABET_BY_IPA = {
    "aɪ": "AY", "aʊ": "AW", "eɪ": "EY", "oʊ": "OW", "ɔɪ": "OY", "tʃ": "CH", "dʒ": "JH", "ɑ": "AA",
    "æ": "AE", "a": "AE", "ʌ": "AH", "ə": "AH", "ɐ": "AH", "ɔ": "AO", "o": "AO", "ɛ": "EH",
    "e": "EH", "ɜ": "ER", "ɚ": "ER", "ɪ": "IH", "ᵻ": "IH", "i": "IY", "ʊ": "UH", "u": "UW",
    "ð": "DH", "θ": "TH", "ʃ": "SH", "ʒ": "ZH", "ŋ": "NG", "ɹ": "R", "ɾ": "T", "ʔ": "T", "j": "Y",
    "h": "HH", "ɡ": "G", "x": "K", **{letter: letter.upper() for letter in "bdfklmnprstvwz"},
}  # fmt: skip
PADDING_FRAMES = 10


@cache
def get_decoder() -> Decoder:
    decoder = Decoder(lm=None, loglevel="FATAL", bestpath=False, ds=2)
    for word, phones in ARABIC_PRONUNCIATIONS.items():
        decoder.add_word(f"arabic_{word}", phones, False)
    return decoder


def phonemize_word(word: str) -> str:
    """Return eSpeak NG's pronunciation of `word` as space-separated ARPAbet phones."""
    command = ["espeak-ng", "-v", "en-us", "-q", "--ipa"]
    ipa = subprocess.run(command, input=word, capture_output=True, text=True, check=True).stdout
    return " ".join(ARPABET_BY_IPA[symbol] for symbol in re.findall("|".join(ARPABET_BY_IPA), ipa))


def align_utterance(utterance: tuple[Clip, str]) -> bytes:
    """Return the JSON line for a (clip, transcript) pair, or b"" if the alignment fails."""
    (clip, transcript), decoder = utterance, get_decoder()
    # PocketSphinx fails on a word at sample 0 and on digital silence, so pad and dither the clip.
    pcm = np.pad(clip.pcm, PADDING_FRAMES * ALIGNMENT_FRAME_SAMPLES)
    pcm |= np.random.default_rng(0).integers(2, size=len(pcm), dtype=np.int16)
    try:
        for word in transcript.split():
            if decoder.lookup_word(word) is None:
                decoder.add_word(word, phonemize_word(word), False)
        for configure_pass in (lambda: decoder.set_align_text(transcript)), decoder.set_alignment:
            configure_pass()
            decoder.start_utt()
            decoder.process_raw(pcm.tobytes(), full_utt=True)
            decoder.end_utt()
    except RuntimeError:
        get_decoder.cache_clear()
        return b""
    words = [
        [
            Phone(phone.name, start := phone.start - PADDING_FRAMES, start + phone.duration)
            for phone in word
        ]
        for word in decoder.get_alignment()
        if word.name[0] not in "<["
    ]
    if len(words) != len(transcript.split()):
        return b""
    return msgspec.json.encode(Alignment(clip.content_hash, words)) + b"\n"


def iterate_utterances(data_directory: Path) -> Iterator[tuple[Clip, str]]:
    """Yield each training clip of the word teacher, with its lowercase transcript."""
    _, datasets = read_recipe(paths.RECIPES_DIRECTORY / "encoders" / "word-teacher.toml")
    for dataset in datasets:
        if dataset.role not in ("speech", "words"):
            continue
        if not (files := list_dataset_files(dataset, "train", data_directory)):
            continue
        labels = list(map(dataset.parse_label, files))
        transcripts, clip_counts = read_transcripts(dataset, data_directory), Counter()
        cache_path = paths.get_user_cache_directory() / compute_files_digest(files)
        clips = load_clips(files, labels, cache_path, title=dataset.name)
        prefix = "arabic_" if dataset.name.startswith("arabic") else ""
        for index in np.random.default_rng(0).permutation(len(files)):
            if clip := clips[index]:
                clip_counts[clip.label] += 1
                if clip_counts[clip.label] <= MAX_CLIPS_PER_WORD.get(dataset.name, len(files)):
                    yield clip, transcripts.get(files[index].stem, prefix + clip.label).lower()


def main(data_directory: Path) -> None:
    with replace_atomically(data_directory / ALIGNMENTS_FILE_NAME) as file, Pool() as pool:
        file.writelines(pool.imap(align_utterance, iterate_utterances(data_directory), 50))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
