"""Measure `livecls.teach` on phrases, words, sounds and scenes that its encoders never trained on.

Each draw enrolls random samples, with an inferred task and automatic thresholds.
docs/teaching.md explains the metrics. Hyperparameters were selected with `--split tune`.

    python scripts/measure_teaching.py DATA [--split tune] [phrases] [words] [sounds] [scenes]
"""

import argparse
import tempfile
from pathlib import Path

from enrollment_evaluation import phrases, scenes, sounds, words
from enrollment_evaluation.experiment import Experiment

EXPERIMENTS = {"phrases": phrases, "words": words, "sounds": sounds, "scenes": scenes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("experiments", nargs="*", default=list(EXPERIMENTS), metavar="EXPERIMENT")
    parser.add_argument("--split", choices=("tune", "report"), default="report")
    options = parser.parse_intermixed_args()
    if set(options.experiments) - set(EXPERIMENTS):
        parser.error(f"each EXPERIMENT must be one of: {', '.join(EXPERIMENTS)}")
    for name in options.experiments:
        with tempfile.TemporaryDirectory() as output_directory:
            experiment = Experiment(options.data_directory, options.split, Path(output_directory))
            EXPERIMENTS[name].run_experiment(experiment)
            experiment.print_metrics(name)


if __name__ == "__main__":
    main()
