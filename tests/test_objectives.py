"""Each task's examples and targets, on ordinary and degenerate clips."""

import numpy as np
import pytest
import torch
from helpers import RATE_HZ, convert_to_int16
from tones import generate_tone

from livecls.audio.samples import HOP_SAMPLES
from livecls.datasets.corpus import Clip, Corpus, Splits
from livecls.datasets.specification import DatasetConfig
from livecls.errors import SettingsError
from livecls.labels import QUIET, SILENCE, UNKNOWN
from livecls.models.registry import build_network
from livecls.phrases.generator import LEFT_CONTEXT_SIZE
from livecls.phrases.lexicon import PHONEME_LABELS
from livecls.training.batches import BatchDataset
from livecls.training.distributed import DistributedContext
from livecls.training.encoders import fit
from livecls.training.encoders.alignments import Phone
from livecls.training.job import create_recipe
from livecls.training.objectives import create_objective
from livecls.training.recipe import Recipe, TrainingConfig
from livecls.training.synthesis.excerpts import ItemSampler
from livecls.training.synthesis.speech import SpeechStreamGenerator
from livecls.training.synthesis.windows import WindowSynthesizer

FREQUENCIES_HZ, PHONEMES = {"low": 400, "high": 2500}, {"low": "L OW", "high": "HH AY"}
ROLES = "words", "sounds", "scenes", "speech", "music", "noise", "rooms"


def create_corpus(**clips_by_role):
    return Corpus((DatasetConfig(role, role), clips) for role, clips in clips_by_role.items())


def create_tone_clips(duration_s=0.5, phonemes=PHONEMES):
    clips = []
    for label, frequency_hz in FREQUENCIES_HZ.items():
        pcm = convert_to_int16(generate_tone(frequency_hz, duration_s))
        clips.append(Clip(label, pcm, 0, len(pcm), label.encode(), phonemes.get(label, "")))
    return clips


def build_recipe(task, labels=tuple(FREQUENCIES_HZ), **training):
    return Recipe("test", "coscov", list(labels), task, training=TrainingConfig(**training))


def create_dataset(corpus, task, **training):
    recipe = build_recipe(task, **training)
    network = build_network("coscov", "live", len(recipe.classes), {})
    return BatchDataset(corpus, recipe.training, create_objective(network, recipe))


def find_peak_frequency_hz(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * RATE_HZ / len(samples)


def test_keyword_is_required_from_200_to_440_ms_after_its_end():
    batch = create_dataset(create_corpus(words=create_tone_clips()), "keywords", augment=False)[0]
    masks = batch["target_mask"].numpy()
    assert masks.any(-1).all()
    is_required = ~masks[..., :2].any(-1)
    first_hops = np.argwhere(is_required[:, 1:] & ~is_required[:, :-1]) + np.array([0, 1])
    assert len(first_hops) > 15
    for stream, hop in first_hops:
        (class_index,) = np.flatnonzero(masks[stream, hop])
        assert masks[stream, hop : hop + 3, class_index].all()
        assert not is_required[stream, hop + 3 : hop + 4].any()
        # The first required hop ends 200 to 280 ms after the word.
        word = batch["audio"][stream, : (hop + 1) * HOP_SAMPLES - 4480][-2000:].numpy()
        expected_hz = list(FREQUENCIES_HZ.values())[class_index - 2]
        assert find_peak_frequency_hz(word) == pytest.approx(expected_hz, abs=10)


def test_phoneme_targets_spell_the_commands_and_mask_untranscribed_words():
    batch = create_dataset(create_corpus(words=create_tone_clips()), "keywords")[0]
    assert batch["phoneme_count"].sum() > 30
    for indices, count in zip(batch["phonemes"], batch["phoneme_count"], strict=True):
        words = {" ".join(PHONEME_LABELS[i] for i in pair) for pair in indices[:count].view(-1, 2)}
        assert words <= set(PHONEMES.values()) and not indices[count:].any()
    batch = create_dataset(create_corpus(words=create_tone_clips(phonemes={})), "keywords")[0]
    is_speech = ~batch["target_mask"][..., 0] & batch["target_mask"][..., 1]
    assert is_speech.any() and not batch["phoneme_mask"][is_speech].any()
    assert not batch["phoneme_count"].any()


@pytest.mark.parametrize(("task", "role"), [("keywords", "words"), ("sounds", "sounds")])
@pytest.mark.parametrize(("stream_s", "hop_count"), [(3.2, 40), (12, 150)])
def test_stream_s_sets_the_length_of_audio_and_targets(task, role, stream_s, hop_count):
    corpus = create_corpus(**{role: create_tone_clips()})
    batch = create_dataset(corpus, task, stream_s=stream_s, batch_size=2)[0]
    assert batch["audio"].shape == (2, hop_count * HOP_SAMPLES)
    assert batch["target_mask" if task == "keywords" else "soft_targets"].shape == (2, hop_count, 4)


@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize("task", ["keywords", "sounds", "scenes"])
def test_silent_and_very_short_clips_give_finite_batches(task, augment):
    clips = [
        Clip(label, np.full(length, value, np.int16), 0, end, utterance_span=span)
        for label in FREQUENCIES_HZ
        for length in (1, 90, 9000)
        for value, end, span in ((0, 0, None), (0, length, None), (9000, length, (0, 1)))
    ]
    corpus = create_corpus(**dict.fromkeys(ROLES, clips))
    dataset = create_dataset(corpus, task, augment=augment, stream_s=3)
    for batch in map(dataset.__getitem__, range(4)):
        assert all(value.isfinite().all() for value in batch.values())
        assert torch.float64 not in {value.dtype for value in batch.values()}  # MPS lacks it.
        assert batch["audio"].abs().max() < 1.5  # The narrowband filter can overshoot.


def test_hour_long_speech_is_cropped_uniformly():
    speech = Clip(UNKNOWN, np.broadcast_to(np.int16(100), 3600 * RATE_HZ), 0, 0)
    corpus = create_corpus(words=create_tone_clips(), speech=[speech])
    sampler = ItemSampler(corpus, build_recipe("keywords"), np.random.default_rng(0))
    starts = [sampler.sample_sentence().excerpts[0].start for _ in range(1000)]
    counts, _ = np.histogram(starts, 10, (0, len(speech.pcm)))
    assert 60 < counts.min() <= counts.max() < 140


@pytest.mark.parametrize("has_noise", [False, True])
def test_pauses_between_sounds_are_unknown_only_over_recorded_noise(has_noise):
    noise = Clip("", convert_to_int16(generate_tone(1000, 2)), 0, 0)
    corpus = create_corpus(sounds=create_tone_clips(), noise=[noise] * has_noise)
    generator = create_dataset(corpus, "sounds").generator
    examples = [generator.generate_example() for _ in range(200)]
    is_unknown = [
        example["soft_targets"][:, 1].all()
        for example in examples
        if not example["foreground"].any()
    ]
    assert any(is_unknown) == has_noise and not all(is_unknown)


def test_quiet_windows_stay_below_scene_windows():
    recipe = build_recipe("scenes", [QUIET, *FREQUENCIES_HZ])
    corpus = create_corpus(scenes=create_tone_clips(2))
    synthesizer = WindowSynthesizer(corpus, recipe, np.random.default_rng(0))
    quiet_db, scene_db = (
        20 * np.log10([synthesizer.synthesize_window(label, 8000).std() + 1e-9 for _ in range(60)])
        for label in (QUIET, "low")
    )
    assert np.median(quiet_db) < -55 and quiet_db.max() < -33
    assert -58 < scene_db.min() < -50 and -22 < scene_db.max() < -15


def test_silence_windows_include_loud_switched_noise():
    corpus = create_corpus(sounds=create_tone_clips())
    synthesizer = WindowSynthesizer(corpus, build_recipe("sounds"), np.random.default_rng(0))
    windows = np.array([synthesizer.synthesize_window(SILENCE, 8000) for _ in range(60)])
    assert ((windows[:, :500].std(1) < 1e-4) & (windows[:, -500:].std(1) > 1e-2)).any()


def test_word_encoder_targets_name_the_phone_100_ms_earlier():
    alignments = {label.encode(): [[Phone(label, 0, 50)]] for label in FREQUENCIES_HZ}
    noise = [Clip("", np.zeros(RATE_HZ, np.int16), 0, 0)]
    corpus = create_corpus(words=create_tone_clips(), speech=create_tone_clips(), noise=noise)
    rng = np.random.default_rng(0)
    example = SpeechStreamGenerator(
        corpus, build_recipe("keywords"), alignments, rng
    ).generate_example()
    audio, contexts = example["foreground"].render(), example["contexts"]
    middle_hops = np.flatnonzero((contexts[:, LEFT_CONTEXT_SIZE] > 0) & (contexts[:, -1] == 1))
    assert len(middle_hops) > 8
    for hop in middle_hops:
        position = (hop + 1) * HOP_SAMPLES - RATE_HZ // 10
        expected_hz = list(FREQUENCIES_HZ.values())[contexts[hop, LEFT_CONTEXT_SIZE] - 1]
        actual_hz = find_peak_frequency_hz(audio[position - 800 : position + 800])
        assert actual_hz == pytest.approx(expected_hz, rel=0.27)


@pytest.mark.parametrize("task", ["keywords", "sounds"])
def test_encoder_training_updates_the_network_and_the_target_embeddings(
    task, tmp_path, monkeypatch
):
    alignments = {label.encode(): [[Phone(label, 0, 10)]] for label in FREQUENCIES_HZ}
    monkeypatch.setattr(fit, "read_alignments", lambda _: alignments)
    corpus = create_corpus(**dict.fromkeys(("words", "speech", "sounds"), create_tone_clips(0.1)))
    fit.fit_encoder(
        build_recipe(task, steps=2, batch_size=3),
        corpus,
        data_directory=tmp_path,
        cache_directory=tmp_path,
        context=DistributedContext(),
    )
    checkpoint = torch.load(next(tmp_path.glob("*.checkpoint")))
    moments = [state["exp_avg"] for state in checkpoint["optimiser"]["state"].values()]
    assert any(name.startswith("tutor.") for name in checkpoint["network"])
    assert all(moment.isfinite().all() and moment.any() for moment in moments)


@pytest.mark.parametrize(("clip_count", "expected"), [(400, True), (4000, False)])
def test_small_keyword_datasets_default_to_light_augmentation(clip_count, expected):
    splits = Splits(*[create_corpus(words=create_tone_clips() * (clip_count // 2))] * 3, [])
    recipe = create_recipe({"task": "keywords", "labels": ["low"]}, splits, origin="test")
    objective = create_objective(build_network("coscov", "live", 3, {}), recipe)
    assert (objective.augmentation.reverberation < 0.2) == expected


@pytest.mark.parametrize(
    ("values", "phonemes", "expected_message"),
    [
        ({"task": "sounds"}, PHONEMES, "needs task 'keywords', got 'sounds'"),
        ({"preset": "paper"}, PHONEMES, "needs a second head"),
        ({"architecture": "asnet"}, PHONEMES, "needs a second head"),
        ({}, {}, "needs phoneme transcripts"),
        ({}, {"low": "L OW1"}, "got 'OW1'"),
    ],
)
def test_unusable_phoneme_weight_is_reported(values, phonemes, expected_message):
    clips = create_tone_clips(phonemes=phonemes)
    splits = Splits(*[create_corpus(words=clips, sounds=clips)] * 3, [])
    defaults = {"task": "keywords", "labels": ["low"], "training": {"phoneme_weight": 1}}
    with pytest.raises(SettingsError, match=expected_message):
        create_recipe(defaults | values, splits, origin="test")
