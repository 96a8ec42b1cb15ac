"""Behavior of every bundled model on signal-free and non-finite input."""

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, compose_speech, generate_noise_floor

import livecls
from livecls.evaluation.noise_trials import run_no_signal_trials

MODEL_IDS = sorted(path.stem for path in (REPOSITORY_ROOT / "assets" / "models").iterdir())


@pytest.mark.parametrize("model_id", [name for name in MODEL_IDS if "scenes" not in name])
def test_zeros_hiss_hum_and_cold_starts_produce_no_events(model_id):
    trials = run_no_signal_trials(livecls.load(model_id, compute="cpu"), duration_s=180)
    assert not any(trial.get_events() for trial in trials.values())


@pytest.mark.parametrize("model_id", MODEL_IDS)
def test_probabilities_recover_after_nan_block(model_id):
    model = livecls.load(model_id, compute="cpu")
    speech = compose_speech(generate_noise_floor(8), "yes")
    expected, actual = (
        model.stream().feed(np.concatenate((generate_noise_floor(2), block, speech))).probabilities
        for block in (generate_noise_floor(1), np.full(16_000, np.nan))
    )
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual[-8:], expected[-8:], atol=1e-3)
