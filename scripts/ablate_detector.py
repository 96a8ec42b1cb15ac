"""Compare keyword detectors at one false positive limit, on the report split of a bundled recipe.

python scripts/ablate_detector.py DATA MODEL...
"""

import argparse
from pathlib import Path

import livecls
from livecls import paths
from livecls.datasets.recipe_datasets import load_recipe_corpus, read_recipe
from livecls.evaluation.tuning import DetectorTuner
from livecls.model_format.detector_config import KeywordDetectorConfig, KeywordRulesConfig
from livecls.reports.tables import format_markdown_table

DETECTORS = {
    "Hysteresis": KeywordDetectorConfig(),
    "Context rules": KeywordRulesConfig(),
    "Weaker rules": KeywordRulesConfig(max_speech_odds_penalty=100, immediate_confidence=0),
}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--limit", type=float, default=0.5, help="false positives per hour")
    parser.add_argument("--cache", type=Path, default=paths.get_user_cache_directory())
    options = parser.parse_args()
    _, configs = read_recipe("vqccm-keywords")
    corpus = load_recipe_corpus(
        configs, "report", data_directory=options.data, cache_directory=options.cache
    )
    for name in options.models:
        model = livecls.load(name, compute="cpu")
        detectors = DETECTORS | {"The model's own": model.card.primary_head.detector}
        tuner = DetectorTuner(
            model,
            corpus,
            false_positive_cost=0,
            max_false_positives_per_hour=options.limit,
        )
        results = {title: tuner.tune_threshold(config) for title, config in detectors.items()}
        header = [name, "Threshold", "Per hour", "Delay", *results["Hysteresis"].recalls]
        rows = [
            [
                title,
                f"{result.threshold:.3f}",
                f"{result.false_positives_per_hour:.2f}",
                f"{1000 * result.median_delay_s:.0f} ms",
                *(f"{recall:.1%}" for recall in result.recalls.values()),
            ]
            for title, result in results.items()
        ]
        print(format_markdown_table(header, rows), flush=True)


if __name__ == "__main__":
    main()
