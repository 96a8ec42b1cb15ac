"""Batched steps: equality with separate streams, and scheduling of the ready streams."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fakes import wait_until
from helpers import TORCH_DEVICES, load_demo_audio

from livecls.inference.batched_stepper import BatchedStepper
from livecls.inference.torch_engine import TorchEngine
from livecls.model_format.archive import ModelFile
from livecls.model_format.lookup import get_bundled_models
from livecls.runtime.scheduler import Scheduler


class RunningSumEngine:
    """Outputs the sum of each stream's samples so far. A step blocks until `can_step` is set."""

    def __init__(self):
        self.batch_shapes, self.capacities, self.can_step = [], [], threading.Event()

    def create_batched_stepper(self):
        return BatchedStepper(self._create_state, self._compute_step)

    def _create_state(self, stream_count):
        self.capacities.append(stream_count)
        return {"sum": np.zeros(stream_count)}

    def _compute_step(self, audio, state):
        self.batch_shapes.append(audio.shape)
        assert self.can_step.wait(30)
        if np.isnan(audio).any():
            raise FloatingPointError
        total = state["sum"] + audio.sum(axis=1)
        return {"main": total[:, None, None]}, {"sum": total}


def step_stream(stepper, *samples):
    return stepper(np.array(samples, np.float32))["main"].item()


def step_concurrently(engine, steppers, chunks):
    """Hold the first stream's step until every other chunk is ready. Return the futures."""
    with ThreadPoolExecutor(len(chunks)) as executor:
        futures = [executor.submit(step_stream, steppers[0], *chunks[0])]
        wait_until(lambda: engine.batch_shapes)
        for stepper, chunk in zip(steppers[1:], chunks[1:], strict=False):
            futures.append(executor.submit(step_stream, stepper, *chunk))
        wait_until(lambda: len(steppers[0]._batcher._ready_requests) == len(chunks) - 1)
        engine.can_step.set()
    return futures


def test_ready_streams_are_batched_by_length_without_waiting_for_a_stalled_stream():
    engine, scheduler = RunningSumEngine(), Scheduler()
    steppers = [scheduler.create_stepper(engine) for _ in range(6)]  # The last never steps.
    futures = step_concurrently(engine, steppers, [[1], [2], [3], [4], [5, 6]])
    assert [future.result() for future in futures] == [1, 2, 3, 4, 11]
    assert sorted(engine.batch_shapes) == [(1, 1), (1, 2), (3, 1)]
    steppers[2].reset()
    assert [step_stream(stepper, 10) for stepper in steppers] == [11, 12, 10, 14, 21, 10]


def test_failed_step_raises_in_each_stream_of_its_batch_and_in_no_other():
    engine, scheduler = RunningSumEngine(), Scheduler()
    steppers = [scheduler.create_stepper(engine) for _ in range(4)]
    futures = step_concurrently(engine, steppers, [[1], [2], [np.nan], [3, 4]])
    has_failed = [isinstance(future.exception(), FloatingPointError) for future in futures]
    assert has_failed == [False, True, True, False]
    assert step_stream(steppers[3], 1) == 8


def test_state_of_a_discarded_stream_is_reset_and_reused():
    engine, scheduler = RunningSumEngine(), Scheduler()
    engine.can_step.set()
    long_lived_stepper = scheduler.create_stepper(engine)
    for step_count in range(1, 20):
        assert step_stream(scheduler.create_stepper(engine), 5) == 5
        assert step_stream(long_lived_stepper, 1) == step_count
    assert max(engine.capacities) == 3


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("name", [name for name in get_bundled_models() if "asnet" not in name])
def test_batched_torch_steps_equal_separate_streams(name, device):
    file, rng = ModelFile.read(get_bundled_models()[name]), np.random.default_rng(0)
    engine, hop_samples = TorchEngine(file, device), file.card.hop_samples
    batched_stepper, steppers, differences = engine.create_batched_stepper(), [], []
    for step_index in range(30):
        if step_index in (0, 1, 5, 12):  # The state grows while streams are running.
            batched_stepper.reset_stream(len(steppers))
            steppers.append(engine.create_stepper())
        if step_index == 20:
            batched_stepper.reset_stream(1)
            steppers[1].reset()
        indices = rng.permutation(len(steppers))[:3].tolist()
        sample_indices = np.arange(rng.integers(1, 4) * hop_samples)
        audio = load_demo_audio()[rng.integers(0, 200_000, (len(indices), 1)) + sample_indices]
        outputs = batched_stepper.step_streams(indices, audio)
        for index, chunk, actual in zip(indices, audio, outputs, strict=True):
            expected = steppers[index](chunk)["main"]
            assert actual["main"].shape == expected.shape
            differences.append(np.abs(actual["main"] - expected).max())
    # Rounding error at a codeword boundary can change the code, and the next second of output.
    assert np.quantile(differences, 0.8) < 1e-5
    assert max(differences) < (0.02 if file.card.architecture == "vqccm" else 1e-3)
