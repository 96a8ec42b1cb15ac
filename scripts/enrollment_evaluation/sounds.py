"""Recognition of five ESC-50 classes, enrolled from five clips each, in a held-out fold."""

from enrollment_evaluation.experiment import Experiment

from livecls import paths
from livecls.datasets.corpus import Corpus
from livecls.datasets.specification import DatasetConfig
from livecls.evaluation.suites.sounds import create_suite
from livecls.runtime.model import Model
from livecls.schema import read_toml

FOLDS_BY_SPLIT = {"tune": "1234", "report": "12345"}  # Folds share no source recording.
DRAW_COUNT, STREAMING_DRAW_COUNT, CLASS_COUNT = 100, 10, 5


def run_experiment(experiment: Experiment) -> None:
    """Record accuracy for every draw, and streaming metrics for the first few."""
    splits_path = paths.RECIPES_DIRECTORY / "splits" / "esc50_classes.toml"
    class_ids, folds = read_toml(splits_path)[experiment.split], FOLDS_BY_SPLIT[experiment.split]
    corpus = experiment.load_corpus("vqccm-sounds", "speech", "music")
    clips = {
        (class_id, fold): experiment.load_matching_clips(
            f"esc50/audio/{fold}-*-{class_id}.wav", class_id
        )
        for class_id in class_ids
        for fold in folds
    }

    def enroll_classes(enrolled_ids: list[str], test_fold: str) -> Model:
        enrollment_clips = {}
        for class_id in enrolled_ids:
            pool = [clip for fold in folds if fold != test_fold for clip in clips[class_id, fold]]
            enrollment_clips[class_id] = experiment.split_clips(pool)[0]
        return experiment.enroll_model(enrollment_clips, "sounds")

    for draw_index in range(DRAW_COUNT):
        enrolled_ids = experiment.rng.choice(class_ids, CLASS_COUNT, replace=False).tolist()
        test_fold = folds[draw_index % len(folds)]
        model = enroll_classes(enrolled_ids, test_fold)
        test_clips = [clip for class_id in enrolled_ids for clip in clips[class_id, test_fold]]
        experiment.measure_accuracy(model, test_clips)
        if draw_index >= STREAMING_DRAW_COUNT:
            continue
        test_corpus = Corpus([(DatasetConfig("test", "sounds"), test_clips)])
        positives = create_suite(test_corpus, model.labels, experiment.rng).positives
        experiment.measure_recall("clean", model, positives["clean"])
        for role in "speech", "music":
            experiment.measure_false_positives(role, model, corpus.subsample(900).get_clips(role))
        experiment.record_estimated_rate(model)
        other_ids = [class_id for class_id in class_ids if class_id not in enrolled_ids]
        if negatives := [clip for class_id in other_ids for clip in clips[class_id, test_fold]]:
            experiment.measure_false_positives("other classes", model, negatives)
    experiment.measure_cpu_time(enroll_classes(class_ids, folds[0]), corpus.get_clips("speech"))
