"""Compare the typed keyword "alexa" with the baselines' own models, at equal false positive rates.

    python scripts/compare_wake_words.py DATA [--hours 4]

Every engine scores one stream: Picovoice's recordings in each condition, then Common Voice. The
baselines are installed as for `livecls bench`, and their scores are cached.
"""

import argparse
import hashlib
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from measure_typed_keywords import CONDITIONS, generate_segments, load_phrase_clips
from scipy.signal import find_peaks
from score_baseline import LOADERS

import livecls
from livecls import paths
from livecls.audio.samples import HOP_SAMPLES, RATE_HZ, convert_to_pcm
from livecls.bench.baselines import prepare_baseline_environment
from livecls.datasets.recipe_datasets import load_recipe_corpus, read_recipe
from livecls.evaluation.suites.keywords import create_keyword_conditions
from livecls.reports.tables import format_markdown_table

RATES_PER_HOUR = (0.5, 2)
REFRACTORY_HOPS, TOLERANCE_S = 25, 1.0
HOPS_PER_S = RATE_HZ / HOP_SAMPLES


def write_stream(file, options):
    """Write PCM. Return the hop spans of each condition's phrases, and the first negative hop."""
    _, configs = read_recipe("vqccm-keywords")
    corpus = load_recipe_corpus(
        configs, "report", data_directory=options.data, cache_directory=options.cache
    )
    files = sorted(options.data.glob("wake_words/alexa/*"))
    clips = list(filter(None, load_phrase_clips(files, options.cache)))
    conditions, spans = create_keyword_conditions(corpus, np.random.default_rng(0)), {}
    for title, name in CONDITIONS.items():
        for audio, (span,) in generate_segments(clips, conditions[name]):
            times_s = file.tell() / 2 / RATE_HZ + np.array((span.start_s, span.end_s + TOLERANCE_S))
            spans.setdefault(title, []).append(slice(*(times_s * HOPS_PER_S).astype(int)))
            file.write(convert_to_pcm(audio).tobytes())
    first_hop = file.tell() // 2 // HOP_SAMPLES + REFRACTORY_HOPS
    byte_count = 2 * HOP_SAMPLES * (first_hop + round(options.hours * 3600 * HOPS_PER_S))
    speech = next(clips for config, clips in corpus.get_datasets("speech") if config.negatives_only)
    for clip in speech:
        file.write(clip.pcm.tobytes()[: byte_count - file.tell()])
    file.truncate(file.tell() - file.tell() % (2 * HOP_SAMPLES))
    return spans, first_hop


def score_with_livecls(pcm_path):
    stream = livecls.load(compute="cpu", keywords=["alexa"]).stream()
    pcm, step = np.memmap(pcm_path, np.int16, "r"), 64 * HOP_SAMPLES
    blocks = (np.array(pcm[start : start + step]) for start in range(0, len(pcm), step))
    return np.concatenate([stream.feed(block).probabilities[:, -1] for block in blocks])


def score_with_baseline(name, pcm_path, cache_directory):
    with pcm_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    if not (path := cache_directory / f"{name}-{digest}.npy").exists():
        script = Path(__file__).with_name("score_baseline.py")
        subprocess.run([prepare_baseline_environment(), script, name, pcm_path, path], check=True)
    return np.load(path)


def format_recalls(scores, spans, first_hop):
    """Yield, for each condition, the recall at the lowest threshold that meets each rate."""
    negatives = scores[first_hop:]
    peaks = np.sort(negatives[find_peaks(negatives, distance=REFRACTORY_HOPS)[0]])[::-1]
    hours = len(negatives) / HOPS_PER_S / 3600
    thresholds = [
        np.pad(peaks, (0, 1))[min(int(rate * hours), len(peaks))] for rate in RATES_PER_HOUR
    ]
    for condition_spans in spans.values():
        maxima = np.array([scores[span].max() for span in condition_spans])
        yield "; ".join(f"{np.mean(maxima > threshold):.1%}" for threshold in thresholds)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--hours", type=float, default=4, help="of speech for false positives")
    parser.add_argument("--cache", type=Path, default=paths.get_user_cache_directory())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        with (pcm_path := Path(directory) / "stream.pcm").open("wb") as file:
            spans, first_hop = write_stream(file, options)
        scores = {name: score_with_baseline(name, pcm_path, options.cache) for name in LOADERS}
        scores["livecls, typed"] = score_with_livecls(pcm_path)
    heading = f"Recall at {'; '.join(map(str, RATES_PER_HOUR))} false positives per hour"
    rows = [[name, *format_recalls(row, spans, first_hop)] for name, row in scores.items()]
    print(format_markdown_table([heading, *CONDITIONS], rows))


if __name__ == "__main__":
    main()
