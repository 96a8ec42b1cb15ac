"""Speaker-independent detection of one phrase that is enrolled from five speakers."""

from enrollment_evaluation.experiment import Experiment, get_read_speech

from livecls.datasets.corpus import Corpus
from livecls.datasets.specification import DatasetConfig
from livecls.evaluation.suites.keywords import create_suite

PHRASES_BY_SPLIT = {"tune": ["alexa"], "report": ["computer", "jarvis"]}
DRAW_COUNT = 10


def run_experiment(experiment: Experiment) -> None:
    """Record recall and false positive rates for each phrase of the split."""
    corpus = experiment.load_corpus("vqccm-keywords", "speech", "music", "noise", "rooms", "words")
    read_speech = get_read_speech(corpus)
    common_voice = experiment.load_matching_clips(
        f"common_voice_{experiment.split}/*.mp3", "speech"
    )
    for phrase in PHRASES_BY_SPLIT[experiment.split]:
        clips = experiment.load_matching_clips(f"wake_words/{phrase}/*", phrase)
        for draw_index in range(DRAW_COUNT):
            enrollment_clips, test_clips = experiment.split_clips(clips)
            model = experiment.enroll_model({phrase: enrollment_clips}, "keywords")
            test_corpus = Corpus(
                [
                    (DatasetConfig(phrase, "words"), test_clips),
                    *corpus.get_datasets("noise", "rooms", "speech"),
                ]
            )
            positives = create_suite(test_corpus, model.labels, experiment.rng).positives
            for condition in "clean", "noisy", "speech at 10 dB SNR":
                experiment.measure_recall(f"{condition}, {phrase}", model, positives[condition])
            experiment.measure_false_positives("read speech", model, read_speech)
            experiment.record_estimated_rate(model)
            if draw_index == 0:
                experiment.measure_false_positives("Common Voice", model, common_voice)
            if draw_index < 2:
                experiment.measure_false_positives("music", model, corpus.get_clips("music"))
                experiment.measure_false_positives(
                    "isolated words", model, corpus.get_clips("words")
                )
