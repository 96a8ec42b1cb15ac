"""The training loop: determinism, budgets, checkpoints, class weights and distributed training."""

import os
import signal
import subprocess
import sys
import tracemalloc
from collections import Counter
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
import torch
from helpers import RATE_HZ, TORCH_DEVICES, write_audio_file
from tones import write_tone_dataset

import livecls
from livecls.errors import SettingsError
from livecls.models.registry import build_network
from livecls.training import loop
from livecls.training.batches import BatchDataset
from livecls.training.distributed import DistributedContext
from livecls.training.job import prepare_job
from livecls.training.objectives import create_objective
from livecls.training.pipeline import fit_network
from livecls.training.synthesis.sampling import create_class_samplers


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = write_tone_dataset(tmp_path_factory.mktemp("tones"), {"low": 400})
    return write_tone_dataset(directory, {"high": 2500}, clips_per_label=40)


def prepare_recipe_and_corpus(data_directory, cache_directory, overrides=(), **training):
    values = {
        "training": {"steps": 4, "batch_size": 2, "mining_steps": 3, **training},
        **dict(overrides),
    }
    recipe, splits = prepare_job(
        data_directory,
        values,
        [],
        origin="test",
        cache_directory=cache_directory,
        group_pattern=None,
    )
    return recipe, splits.train


def train_weights(data_directory, cache_directory, overrides=(), device="cpu", **training):
    recipe, corpus = prepare_recipe_and_corpus(
        data_directory, cache_directory, overrides, **training
    )
    context = DistributedContext(torch.device(device))
    network = fit_network(recipe, corpus, cache_directory=cache_directory, context=context)
    return network.state_dict()


def create_batch_dataset(data_directory, cache_directory, *, rank=0, **training):
    overrides = {"preset": "paper", "task": "scenes"}
    recipe, corpus = prepare_recipe_and_corpus(
        data_directory, cache_directory, overrides, **training
    )
    objective = create_objective(build_network("coscov", "paper", 3, {}), recipe)
    return BatchDataset(corpus, recipe.training, objective, rank=rank)


@pytest.mark.parametrize(("task", "optimiser"), [("sounds", "adamw"), ("keywords", "muon")])
def test_seed_determines_weights_across_interrupt_and_resume(
    data_directory, tmp_path, monkeypatch, capsys, task, optimiser
):
    # The interrupt is between two mining passes, so the resumed run restores hard negatives.
    options = {"overrides": {"task": task}, "optimiser": optimiser, "steps": 5, "mining_steps": 2}
    train = partial(train_weights, data_directory, **options)
    expected_weights, reseeded_weights = train(tmp_path / "a"), train(tmp_path / "a", seed=1)
    assert not torch.equal(expected_weights["head.amplitude"], reseeded_weights["head.amplitude"])
    step_counter, set_learning_rates = count(1), loop.set_learning_rates

    def raise_sigint_at_step_three(*arguments):
        if next(step_counter) == 3:
            signal.raise_signal(signal.SIGINT)
        set_learning_rates(*arguments)

    monkeypatch.setattr(loop, "set_learning_rates", raise_sigint_at_step_three)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "b")
    resumed_weights = train(tmp_path / "b")
    torch.testing.assert_close(resumed_weights, expected_weights, rtol=0, atol=0)
    assert "Resuming after step 3" in capsys.readouterr().err
    next((tmp_path / "b").glob("*.checkpoint")).write_text("truncated")
    with pytest.raises(SettingsError, match="Delete it"):
        train(tmp_path / "b")


def test_time_budget_ends_training_after_learning_rate_decay(data_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "monotonic", count(step=10).__next__)
    train_weights(data_directory, tmp_path, steps=10_000, minutes=2)
    checkpoint = torch.load(next(tmp_path.glob("*.checkpoint")))
    assert checkpoint.keys() == {"network", "optimiser", "step", "spent_s", "mistakes"}
    assert checkpoint["step"] == 12
    assert all(group["lr"] < group["peak"] / 8 for group in checkpoint["optimiser"]["param_groups"])


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("task", ["keywords", "sounds", "scenes"])
@pytest.mark.parametrize("preset", ["live", "paper"])
@pytest.mark.parametrize("architecture", ["vqccm", "bcnn"])
def test_every_network_trains_for_every_task(
    data_directory, tmp_path, architecture, preset, task, device
):
    overrides = {"architecture": architecture, "preset": preset, "task": task}
    one_step, two_steps = (
        train_weights(data_directory, tmp_path, overrides, device, steps=steps, augment=steps == 2)
        for steps in (1, 2)
    )
    assert all(tensor.isfinite().all() and tensor.is_cpu for tensor in two_steps.values())
    assert any(not torch.equal(one_step[name], two_steps[name]) for name in one_step)


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_float16_training_recovers_from_gradient_overflow(
    data_directory, tmp_path, monkeypatch, optimiser
):
    monkeypatch.setattr(loop, "select_autocast_dtype", lambda _: torch.float16)
    monkeypatch.setattr(
        torch, "GradScaler", partial(torch.GradScaler, init_scale=2.0**30, backoff_factor=2.0**-12)
    )
    overrides = {"task": "keywords", "network": {"width": 0.25}}
    first, last = (
        train_weights(data_directory, tmp_path, overrides, optimiser=optimiser, steps=steps)
        for steps in (1, 4)
    )
    assert all(tensor.isfinite().all() for tensor in last.values())
    assert not torch.equal(first["convs.0.amplitude"], last["convs.0.amplitude"])


def test_divergence_error_names_learning_rate(data_directory, tmp_path):
    overrides = {"architecture": "bcnn", "preset": "paper"}
    with pytest.raises(SettingsError, match="learning_rate"):
        train_weights(data_directory, tmp_path, overrides, learning_rate=1e9)


@pytest.mark.parametrize(("class_weights", "expected_ratio"), [({}, 1), ({"low": 3}, 3)])
def test_class_frequency_follows_class_weights_regardless_of_clip_count(
    data_directory, tmp_path, class_weights, expected_ratio
):
    dataset = create_batch_dataset(
        data_directory, tmp_path, batch_size=900, class_weights=class_weights
    )
    class_indices = dataset[0]["class_index"]
    _, (_, high_count), (_, low_count) = sorted(Counter(class_indices.tolist()).items())
    assert low_count / high_count == pytest.approx(expected_ratio, rel=0.2)


@pytest.mark.parametrize("task", ["keywords", "sounds", "scenes"])
def test_class_missing_from_labels_is_sampled_as_background(data_directory, tmp_path, task):
    overrides = {"task": task, "labels": ["LOW"]}
    recipe, corpus = prepare_recipe_and_corpus(data_directory, tmp_path, overrides)
    rng = np.random.default_rng(0)
    clip_label_by_background_flag = {
        label.startswith("_"): sampler.sample_clip(rng).label
        for label, sampler in create_class_samplers(corpus, recipe).items()
    }
    assert clip_label_by_background_flag == {False: "low", True: "high"}


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader workers are used only on Linux")
def test_batches_depend_on_rank_but_not_on_worker_count(data_directory, tmp_path):
    dataset = create_batch_dataset(data_directory, tmp_path, augment=True)
    serial_batches, parallel_batches = (
        list(islice(dataset.iterate_batches(5, worker_count=worker_count), 3))
        for worker_count in (0, 2)
    )
    torch.testing.assert_close(serial_batches, parallel_batches)
    rank_one_dataset = create_batch_dataset(data_directory, tmp_path, rank=1, augment=True)
    assert not torch.equal(rank_one_dataset[5]["audio"], serial_batches[0]["audio"])


def test_peak_memory_is_smaller_than_one_recording(data_directory, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 600 * RATE_HZ)
    for index in range(3):
        write_audio_file(tmp_path / "long" / "rain" / f"{index}.wav", np.roll(noise, index))
    train_weights(data_directory, tmp_path)  # Excludes lazy imports from the measurement.
    tracemalloc.start()
    train_weights(tmp_path / "long", tmp_path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < (tmp_path / "long" / "rain" / "0.wav").stat().st_size / 2


def test_two_processes_train_identical_weights_under_torchrun(data_directory, tmp_path):
    # Each process saves its final parameters to a file that is named after its rank.
    (tmp_path / "entry_point.py").write_text(
        "import os, sys, torch\n"
        "from livecls.__main__ import main\n"
        "from livecls.training import pipeline\n"
        "train_network = pipeline.train_network\n"
        "def train_and_save_network(network, *arguments, **options):\n"
        "    train_network(network, *arguments, **options)\n"
        "    torch.save(list(network.parameters()), os.environ['RANK'])\n"
        "pipeline.train_network = train_and_save_network\n"
        "sys.exit(main())\n"
    )
    (tmp_path / "small.toml").write_text("[training]\nsteps = 60\nbatch_size = 4\n")
    torchrun_command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    rendezvous_flags = ["--standalone", "--local-addr", "127.0.0.1"]
    train_flags = ["--recipe", "small.toml", "--compute", "cpu", "--out", "two.livecls"]
    result = subprocess.run(
        [
            *torchrun_command,
            *rendezvous_flags,
            "entry_point.py",
            "train",
            data_directory,
            *train_flags,
        ],
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Listen with") == 1
    torch.testing.assert_close(*(torch.load(tmp_path / rank) for rank in "01"), rtol=0, atol=0)
    assert livecls.load(tmp_path / "two.livecls").card.results.accuracy == 1
