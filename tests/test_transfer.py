"""Fine-tuning with new labels or a larger network."""

import pytest
import torch
from tones import write_tone_dataset

from livecls.datasets.recipe_datasets import read_recipe
from livecls.errors import SettingsError
from livecls.inference.step import load_network
from livecls.models.registry import build_network
from livecls.training import transfer
from livecls.training.distributed import DistributedContext
from livecls.training.fine_tuning import get_inherited_values
from livecls.training.job import prepare_job
from livecls.training.pipeline import fit_network

CLASSES = ["_silence_", "_unknown_", "go", "no"]


def compute_logits(network):
    audio = 0.1 * torch.randn(30 * 1280, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return network.eval()(audio, {})[0]


@pytest.mark.parametrize("architecture", ["vqccm", "bcnn"])
def test_shared_labels_keep_their_logits_in_any_order(architecture):
    base, network = (build_network(architecture, "live", count, {}) for count in (4, 5))
    transfer.transfer_weights(base, CLASSES, network, [*CLASSES[:2], "NO", "new", "go"])
    torch.testing.assert_close(compute_logits(network)[:, [0, 1, 4, 2]], compute_logits(base))


def test_added_layers_and_channels_preserve_the_logits(monkeypatch):
    monkeypatch.setattr(transfer, "_INSERTED_LAYER_SCALE", 0)
    layers = read_recipe("vqccm-keywords")[0]["network"]["layers"]
    base, network = (
        build_network("vqccm", "live", 4, options) for options in ({}, {"layers": layers})
    )
    network.add_head(40)
    transfer.transfer_weights(base, CLASSES, network, CLASSES)
    torch.testing.assert_close(compute_logits(network), compute_logits(base), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 0.5}, "at least as large"),
        ({"layers": [{"channels": 96, "kernel_size": 8, "stride": 8}]}, r"layers\[0\]"),
    ],
)
def test_smaller_network_is_rejected(options, message):
    base, network = (build_network("coscov", "live", 4, values) for values in ({}, options))
    with pytest.raises(SettingsError, match=message):
        transfer.transfer_weights(base, CLASSES, network, CLASSES)


def test_new_labels_train_only_the_upper_layers_with_negative_speech(model, tmp_path):
    recipe, splits = prepare_job(
        write_tone_dataset(tmp_path / "clips", {"low": 400, "high": 2500}),
        get_inherited_values(model.file) | {"training": {"steps": 3}},
        [],
        origin="test",
        cache_directory=tmp_path,
        group_pattern=None,
        base_model=model.file,
    )
    assert sorted(recipe.labels) == ["high", "low"] and recipe.training.steps == 3
    assert splits.train.get_clips("speech") and not splits.report.get_clips("speech")
    network = fit_network(
        recipe,
        splits.train,
        cache_directory=tmp_path,
        context=DistributedContext(),
        base_model=model.file,
    )
    base_tensors = load_network(model.file).state_dict()
    changed_modules = {
        ".".join(name.split(".")[:2])
        for name, tensor in network.state_dict().items()
        if not name.startswith("head.") and not torch.equal(tensor, base_tensors[name])
    }
    assert changed_modules == {f"convs.{len(network.convs) - offset}" for offset in (1, 2, 3)}
