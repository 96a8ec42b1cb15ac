"""Speaker-dependent recognition of ten Arabic words: five clips to enroll, five to test."""

from enrollment_evaluation.experiment import Experiment, get_read_speech

from livecls.datasets.corpus import Corpus
from livecls.datasets.specification import DatasetConfig
from livecls.evaluation.suites.keywords import create_suite

WORDS_BY_SPLIT = {
    "tune": "cancel disable enable open record start stop undo zoom_in zoom_out".split(),
    "report": "zero one two three four five six seven eight nine".split(),
}
SPEAKER_IDS = range(1, 6)  # Excluded from the encoder's training data.
DRAW_COUNT = 6


def run_experiment(experiment: Experiment) -> None:
    """Record accuracy, recall, false positive rates and CPU time for each speaker."""
    corpus = experiment.load_corpus("vqccm-keywords", "speech", "noise", "rooms")
    read_speech = get_read_speech(corpus)
    for speaker_id in SPEAKER_IDS:
        clips_by_word = {
            word: experiment.load_matching_clips(
                f"arabic_speech_commands/dataset/{word}/{speaker_id:08}_*", word
            )
            for word in WORDS_BY_SPLIT[experiment.split]
        }
        for draw_index in range(DRAW_COUNT):
            splits = {word: experiment.split_clips(clips) for word, clips in clips_by_word.items()}
            enrollment_clips = {word: clips for word, (clips, _) in splits.items()}
            test_clips = [clip for _, clips in splits.values() for clip in clips]
            model = experiment.enroll_model(enrollment_clips, "keywords")
            experiment.measure_accuracy(model, test_clips)
            test_corpus = Corpus(
                [
                    (DatasetConfig("test", "words"), test_clips),
                    *corpus.get_datasets("noise", "rooms"),
                ]
            )
            positives = create_suite(test_corpus, model.labels, experiment.rng).positives
            for condition in "clean", "noisy", "in pairs":
                experiment.measure_recall(condition, model, positives[condition])
            if draw_index == 0:
                experiment.measure_false_positives("read speech", model, read_speech)
                experiment.record_estimated_rate(model)
    experiment.measure_cpu_time(model, read_speech)
