"""Measure typed keywords at the default settings, on phrases and speakers not trained or tuned on.

    python scripts/measure_typed_keywords.py DATA

DATA also needs precise_wake_words and coffee_orders. Near phrases need the espeak-ng program.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

import livecls
from livecls import paths
from livecls.audio.decode import read_clip
from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.datasets.cache import compute_files_digest, load_clips
from livecls.datasets.recipe_datasets import load_recipe_corpus, read_recipe
from livecls.detection.thresholds import Thresholds
from livecls.evaluation.conditions import Annotation, TrialSegment, generate_isolated_segments
from livecls.evaluation.scoring import Trial
from livecls.evaluation.suites.keywords import create_keyword_conditions
from livecls.phrases.pronunciation import pronounce_text
from livecls.reports.tables import format_markdown_table
from livecls.training.encoders.phrase_generator import PHRASES_PER_HOUR

MIN_PHONEME_COUNT, PAUSE_S = 6, 1.1
CONDITIONS = {"Clean": "clean", "Noisy": "noisy", "Speech 10 dB below": "speech at 10 dB SNR"}
MOST_SENSITIVE, CONFIDENCE_BOUNDS = Thresholds(sensitivity=9), (0, 0.7, 0.9, 1)
NEAR_PHRASES = {
    "next track": ("next train", "next trap"),
    "lights on": ("lights off", "lights out"),
    "volume up": ("volume down", "volume one"),
    "open the door": ("open the drawer", "open the box"),
    "play music": ("play movies", "pause music"),
    "start timer": ("stop timer", "start trying"),
    "hey jarvis": ("hey travis", "hey marvin"),
    "call my mother": ("call my brother", "call my manager"),
}
VOICES = ("en-us", "en-gb", "en-us+f2", "en-us+f3", "en-us+m3")


def list_groups(data_directory):
    """Yield (title, {path: phrases spoken in it}). One model listens for a group's phrases."""
    for name in ("alexa", "computer", "jarvis"):
        files = sorted(data_directory.glob(f"wake_words/{name}/*"))
        yield f"Picovoice: {name}", dict.fromkeys(files, (name,))
    files = sorted(data_directory.glob("precise_wake_words/[!_]*/*.wav"))
    phrases = {path: [path.parent.name.replace("_", " ")] for path in files}
    yield "Precise: wake words", phrases
    orders = json.loads((data_directory / "coffee_orders" / "label.json").read_text())
    yield (
        "Coffee orders: phrases in sentences",
        {
            data_directory / "coffee_orders" / "clips" / name: [
                text.strip() for text in order["slots"].values()
            ]
            for name, order in orders.items()
        },
    )


def annotate_clip(clip):
    start, end = clip.active_span
    return Annotation("", start / RATE_HZ, end / RATE_HZ)


def load_phrase_clips(files, cache_directory):
    stem = cache_directory / compute_files_digest(files)
    return load_clips(files, ["phrase"] * len(files), stem, title="phrases")


def generate_segments(clips, condition):
    """Yield one segment per clip, in order."""
    rng = np.random.default_rng(0)
    for clip in clips:
        yield next(
            generate_isolated_segments([clip], annotate_clip, condition, rng, pause_s=PAUSE_S)
        )


def find_detections(trial, phrases_by_clip, thresholds=None):
    """Return (delay from the clip's speech, confidence) for each spoken phrase with an event."""
    all_events, detections = trial.get_events(thresholds), []
    for (offset_s, (span,)), phrases in zip(trial.segments, phrases_by_clip, strict=True):
        start_s, end_s = offset_s + span.start_s, offset_s + span.end_s
        events = {e.label: e for e in all_events if start_s <= e.at_s <= end_s + 1}
        detections += [(e.at_s - end_s, e.confidence) for e in map(events.get, phrases) if e]
    return detections


def print_calibration(true_events, false_events):
    """Each event is (confidence, its rate per hour of speech, for one phrase)."""
    rows = np.array(
        [(*event, 1) for event in true_events] + [(*event, 0) for event in false_events]
    )
    for low, high in pairwise(CONFIDENCE_BOUNDS):
        confidences, rates, is_true = rows[(rows[:, 0] > low) & (rows[:, 0] <= high)].T
        if len(rates):
            stated, observed = (np.average(row, weights=rates) for row in (confidences, is_true))
            print(f"{len(rates)} events state {stated:.1%} on average, and {observed:.1%} are true")


def select_long_phrases(phrases):
    return [text for text in phrases if len(pronounce_text(text)[0]) >= MIN_PHONEME_COUNT]


def print_recall(corpus, options):
    """Print the table of recall and false positives."""
    conditions, rows = create_keyword_conditions(corpus, np.random.default_rng(0)), []
    true_events = []
    for title, phrases_by_path in list_groups(options.data):
        spoken = {path: select_long_phrases(row) for path, row in phrases_by_path.items()}
        files = [path for path, phrases in spoken.items() if phrases]
        clips = load_phrase_clips(files, options.cache)
        phrases_by_clip = [spoken[path] for path, clip in zip(files, clips, strict=True) if clip]
        phrases = sorted({phrase for row in phrases_by_clip for phrase in row})
        model = livecls.load(keywords=phrases)
        trials = [
            Trial(model, generate_segments(filter(None, clips), conditions[name]))
            for name in CONDITIONS.values()
        ]
        results = [find_detections(trial, phrases_by_clip) for trial in trials]
        delay_s = median([delay_s for delay_s, _ in results[0]] or [0])
        delay = f"{1000 * delay_s:.0f} ms" if "sentences" not in title else ""
        total = sum(map(len, phrases_by_clip))
        recalls = (f"{len(detections) / total:.1%}" for detections in results)
        rows.append((phrases, [title, f"{len(phrases)}; {total:,}", *recalls, delay]))
        true_events += [
            (confidence, PHRASES_PER_HOUR * len(phrases) / total)
            for _, confidence in find_detections(trials[0], phrases_by_clip, MOST_SENSITIVE)
        ]
    all_phrases = sorted({phrase for phrases, _ in rows for phrase in phrases})
    speech = next(clips for config, clips in corpus.get_datasets("speech") if config.negatives_only)
    trial = Trial(
        livecls.load(keywords=all_phrases),
        (TrialSegment(clip.get_samples()) for clip in speech),
    )
    counts, hours = (
        Counter(e.label for e in trial.get_events()),
        trial.count_false_positives().hours,
    )
    print(
        format_markdown_table(
            ["", "Phrases; utterances", *CONDITIONS, "Delay", "False positives per hour, each"],
            [
                [*row, f"{np.mean([counts[phrase] for phrase in phrases]) / hours:.2f}"]
                for phrases, row in rows
            ],
        )
    )
    print(f"In {hours:.1f} h of speech, the most false positives are {counts.most_common(3)}")
    false_events = [(event.confidence, 1 / hours) for event in trial.get_events(MOST_SENSITIVE)]
    print_calibration(true_events, false_events)


def synthesize_speech(text, voice):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "speech.wav"
        subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", path, text], check=True)
        return np.pad(0.3 * read_clip(path, rate_hz=RATE_HZ), RATE_HZ)


def print_near_phrases():
    outcomes = {"own phrase": [], "near phrases alone": [], "near phrases, also typed": []}
    for phrase, near_phrases in NEAR_PHRASES.items():
        alone = livecls.load(keywords=[phrase])
        together = alone.add_keywords(near_phrases)
        cases = [(alone, [phrase]), (alone, near_phrases), (together, near_phrases)]
        for fired, (model, texts) in zip(outcomes.values(), cases, strict=True):
            for audio in (synthesize_speech(text, voice) for text in texts for voice in VOICES):
                fired.append(any(e.label == phrase for e in model.stream().finish(audio).events))
    for title, fired in outcomes.items():
        print(f"Events on synthesized {title}: {sum(fired)} of {len(fired)}")


def print_cost(network, corpus):
    speech = np.concatenate([clip.get_samples() for clip in corpus.get_clips("speech")[:20]])
    chunks = np.split(speech, range(HOP_SAMPLES, len(speech), HOP_SAMPLES))
    verbs = "open close start stop show play cancel check find repeat".split()
    nouns = "garage window music timer camera weather alarm message kitchen calendar".split()
    start_s = time.process_time()
    phrases = [f"{verb} {noun}" for verb in verbs for noun in nouns]
    typed = livecls.load(keywords=phrases)
    print(f"Adding {len(phrases)} phrases takes {time.process_time() - start_s:.1f} s")

    def measure_cpu_s(model):
        stream, start_s = model.stream(), time.process_time()
        for chunk in chunks:
            stream.feed(chunk)
        return time.process_time() - start_s

    for title, model in ("Alone", typed), ("With the commands", network.add_keywords(phrases)):
        ratio = median(measure_cpu_s(model) / measure_cpu_s(network) for _ in range(5))
        print(f"{title}, they take {ratio:.2f} times the CPU of the ten commands")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="vqccm")
    parser.add_argument("--cache", type=Path, default=paths.get_user_cache_directory())
    options = parser.parse_args()
    network, (_, configs) = (
        livecls.load(options.model, compute="cpu"),
        read_recipe("vqccm-keywords"),
    )
    corpus = load_recipe_corpus(
        configs, "report", data_directory=options.data, cache_directory=options.cache
    )
    print_near_phrases()
    print_cost(network, corpus)
    print_recall(corpus, options)


if __name__ == "__main__":
    main()
