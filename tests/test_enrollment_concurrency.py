"""A save merges the changes that another writer has saved since the model was read."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from enrollment_samples import create_confusable_phrase, create_speed_variants, generate_beeps
from helpers import compose_speech, load_demo_phrase

import livecls
from livecls.enrollment.storage import ModelStore
from livecls.errors import ModelError
from livecls.event_store.schema import open_writable_log

PHRASE = "he went on reading"


def enroll_words(*words, **options):
    return livecls.teach("robot", {word: create_speed_variants(word) for word in words}, **options)


def open_session(**options):
    store = ModelStore("robot", **options)
    return store, store.create_builder("keywords")


def add_samples(builder, label, word):
    for audio in create_speed_variants(word):
        builder.add_samples(builder.extract_samples(label, audio).samples)


def count_samples_by_label():
    return {label: entry.takes for label, entry in livecls.load("robot").card.taught.items()}


def test_parallel_calls_keep_every_label():
    words = ["window", "stop", "yes"]
    with ThreadPoolExecutor(len(words)) as executor:
        list(executor.map(enroll_words, words))
    assert count_samples_by_label() == dict.fromkeys(words, 5)


def test_merged_model_equals_the_sequentially_enrolled_model():
    enroll_words("window")
    store, builder = open_session()
    add_samples(builder, "yes", "yes")
    enroll_words("stop")
    merged_model = store.save_model(builder)
    assert merged_model.file == enroll_words("window", "stop", "yes", overwrite=True).file


def test_long_session_keeps_concurrent_additions_removals_and_corrections():
    enroll_words(PHRASE, "window")
    store, builder = open_session()
    enroll_words(remove=["window"], wrong=[compose_speech(create_confusable_phrase())])
    expected_entry = livecls.load("robot").card.taught[PHRASE]
    add_samples(builder, "yes", "yes")
    store.save_model(builder)
    enroll_words("stop")
    builder.remove_labels(["yes"])
    store.save_model(builder)
    assert count_samples_by_label() == {PHRASE: 5, "stop": 5}
    assert livecls.load("robot").card.taught[PHRASE].mistakes == expected_entry.mistakes > 0


def test_overwrite_discards_only_preexisting_labels():
    enroll_words("window")
    store, builder = open_session(overwrite=True)
    add_samples(builder, "yes", "yes")
    enroll_words("stop")
    store.save_model(builder)
    assert count_samples_by_label() == {"stop": 5, "yes": 5}


def test_labels_that_differ_in_case_are_merged():
    store, builder = open_session()
    add_samples(builder, "WINDOW", "window")
    livecls.teach(
        "robot", {"window": [*create_speed_variants("window")[:2], load_demo_phrase("window")]}
    )
    store.save_model(builder)
    assert count_samples_by_label() == {"window": 6}


@pytest.mark.parametrize(
    ("write_concurrently", "expected_message"),
    [
        (lambda path: enroll_words("window"), "given here as 'other'"),
        (
            lambda path: livecls.teach(
                "robot", {"a": compose_speech(generate_beeps())}, task="sounds"
            ),
            "different",
        ),
        (lambda path: livecls.teach("b", {"yes": load_demo_phrase("yes")}, out=path), "different"),
        (lambda path: open_writable_log(path).close(), "is a log"),
    ],
)
def test_conflicting_save_is_rejected(write_concurrently, expected_message):
    store, builder = open_session()
    add_samples(builder, "other", "window")
    write_concurrently(store.path)
    content = store.path.read_bytes()
    with pytest.raises(ModelError, match=expected_message):
        store.save_model(builder)
    assert store.path.read_bytes() == content
