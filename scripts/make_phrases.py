"""Cut the transcribed training sentences into short, slow phrases, as wake words are spoken.

    python scripts/make_phrases.py DATA

Writes DATA/spoken_phrases for recipes/keyword-data.toml. Requires `pip install pocketsphinx`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from align_speech import align_utterance, get_decoder
from prepare_speech import write_table

from livecls.audio.decode import read_clip
from livecls.audio.hashing import compute_content_hash
from livecls.audio.samples import RATE_HZ, convert_to_pcm
from livecls.audio.wav import encode_pcm_wav
from livecls.datasets.corpus import Clip
from livecls.datasets.recipe_datasets import list_dataset_files, read_recipe, read_transcripts
from livecls.progress import track_progress
from livecls.training.encoders.alignments import ALIGNMENT_FRAME_SAMPLES, ALIGNMENTS_FILE_NAME

DATASET_NAME = "spoken_phrases"
WORD_COUNT_RANGE, MIN_PHONEME_COUNT, TEMPO_RANGE = (1, 4), 5, (0.55, 1.0)
PADDING_SAMPLES = RATE_HZ // 10
FADE_RAMP = np.linspace(0, 1, RATE_HZ // 100)
ALIGNMENT_STRIDE = 3
EVALUATION_WORDS = {"alexa", "computer", "jarvis"}


def list_sentences(data_directory: Path, configs) -> list[tuple[Path, str]]:
    sentences = []
    for config in configs:
        if config.role == "speech" and config.transcripts:
            transcripts = read_transcripts(config, data_directory)
            paths = list_dataset_files(config, "train", data_directory)
            sentences += [(path, transcripts[path.stem].lower()) for path in paths]
    return sentences


def align_words(pcm: np.ndarray, transcript: str) -> list:
    """Return PocketSphinx's segment for each word, or [] if the alignment fails."""
    decoder = get_decoder()
    if not all(map(decoder.lookup_word, transcript.split())):
        return []
    decoder.set_align_text(transcript)
    decoder.start_utt()
    dither = np.random.default_rng(0).integers(2, size=len(pcm), dtype=np.int16)
    decoder.process_raw((pcm | dither).tobytes(), full_utt=True)  # It fails on digital silence.
    decoder.end_utt()
    words = [segment for segment in decoder.seg() or () if segment.word[0] not in "<[("]
    return words if len(words) == len(transcript.split()) else []


def change_tempo(pcm: np.ndarray, tempo: float) -> np.ndarray:
    """Apply FFmpeg's atempo filter, which preserves the pitch."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=RATE_HZ, format="s16", layout="mono")
    graph.link_nodes(source, graph.add("atempo", str(tempo)), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
    frame.sample_rate = RATE_HZ
    graph.push(frame)
    graph.push(None)
    blocks = []
    try:
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    except av.EOFError:
        return np.concatenate(blocks)


def cut_phrases(path: Path, transcript: str, commands, rng) -> Iterator[tuple[np.ndarray, list]]:
    """Yield the PCM and phonemes of disjoint runs of words."""
    pcm = np.pad(convert_to_pcm(read_clip(path, rate_hz=RATE_HZ)), PADDING_SAMPLES)
    words, texts, end = align_words(pcm, transcript), transcript.split(), 0
    while (start := end) < len(words):
        end = start + rng.integers(*WORD_COUNT_RANGE)
        run, run_texts = words[start:end], set(texts[start:end])
        phonemes = " ".join(get_decoder().lookup_word(word.word) for word in run).split()
        if (
            len(phonemes) < MIN_PHONEME_COUNT
            or run_texts <= commands
            or run_texts & EVALUATION_WORDS
        ):
            continue
        first, last = (run[0].start_frame, run[-1].end_frame + 2)
        phrase = pcm[first * ALIGNMENT_FRAME_SAMPLES : last * ALIGNMENT_FRAME_SAMPLES].astype(float)
        phrase[: len(FADE_RAMP)] *= FADE_RAMP
        phrase[-len(FADE_RAMP) :] *= FADE_RAMP[::-1]
        padded = np.pad(phrase.astype(np.int16), PADDING_SAMPLES // 2)
        yield change_tempo(padded, rng.uniform(*TEMPO_RANGE)), phonemes


def align_phrases(directory: Path, phonemes_by_stem: dict[str, list[str]]) -> Iterator[bytes]:
    """Yield the phone alignments that the template generator is fitted to."""
    for stem, phonemes in track_progress([*phonemes_by_stem.items()][::ALIGNMENT_STRIDE], "Phones"):
        pcm = convert_to_pcm(read_clip(directory / f"{stem}.wav", rate_hz=RATE_HZ))
        get_decoder().add_word(word := f"phrase{stem}", " ".join(phonemes), False)
        yield align_utterance((Clip("", pcm, 0, 0, compute_content_hash(pcm)), word))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sentences", type=int, default=6000)
    options = parser.parse_args()
    (values, configs), rng = read_recipe("vqccm-keywords"), np.random.default_rng(0)
    sentences, phonemes_by_stem = list_sentences(options.data, configs), {}
    directory = options.data / DATASET_NAME
    directory.mkdir(exist_ok=True)
    for index in track_progress(rng.permutation(len(sentences))[: options.sentences], "Aligning"):
        for pcm, phonemes in cut_phrases(*sentences[index], set(values["labels"]), rng):
            stem = f"{len(phonemes_by_stem):06}"
            (directory / f"{stem}.wav").write_bytes(encode_pcm_wav(pcm, RATE_HZ))
            phonemes_by_stem[stem] = phonemes
    write_table(directory / "phonemes.txt", phonemes_by_stem)
    (directory / ALIGNMENTS_FILE_NAME).write_bytes(
        b"".join(align_phrases(directory, phonemes_by_stem))
    )
    print(f"{DATASET_NAME}: {len(phonemes_by_stem):,} phrases")


if __name__ == "__main__":
    main()
