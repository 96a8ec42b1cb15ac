"""The `layers` option of the live VQCCM and CosCovNN."""

import argparse

import pytest
import torch

from livecls.cli.options import parse_network_option
from livecls.errors import ModelError, SettingsError
from livecls.models.registry import build_network
from livecls.training.job import validate_recipe

STEM = {"channels": 16, "kernel_size": 8, "stride": 8}
ROW = {"channels": 24, "kernel_size": 3}
READER, WRITER = ROW | {"reads_memory": True}, ROW | {"writes_memory": True}


def test_table_from_set_flag_determines_the_layers():
    name, table = parse_network_option(
        "layers=[{channels=16, kernel_size=4, stride=2, writes_memory=true},"
        " {channels=24, kernel_size=4, stride=4},"
        " {channels=24, kernel_size=3, dilation=2, reads_memory=true}]"
    )
    recipe = validate_recipe({"network": {name: table, "width": 2}}, origin="train")
    network = build_network("vqccm", "live", 3, recipe.network)
    actual = [(*conv.compute_filters().shape, conv.stride, conv.dilation) for conv in network.convs]
    assert actual == [(32, 4, 40, 2, 1), (48, 4, 32, 4, 1), (48, 3, 48, 1, 2)]
    assert (list(network.writers), list(network.readers)) == (["layer2"], ["layer4"])
    logits, _ = network(torch.randn(2, 5 * network.hop_samples), {})
    assert logits.shape == (2, 5, 3)


def test_coscov_needs_no_memory_reader():
    assert len(build_network("coscov", "live", 3, {"layers": [STEM, WRITER]}).convs) == 2


@pytest.mark.parametrize(
    ("layers", "expected_message"),
    [
        (13, "list of 1 to 32 rows .* got 13"),
        ([], "got 0 rows"),
        ([STEM, *[READER] * 32], "got 33 rows"),
        ([ROW], "multiply to 8, the frames per hop, got 1"),
        ([STEM, STEM], "multiply to 8, the frames per hop, got 64"),
        ([{"channels": 16}], r"layers\[0\] must set both channels and kernel_size"),
        ([STEM, ROW | {"dilaton": 2}], r"layers\[1\] has no parameter 'dilaton'. Did you mean"),
        ([STEM | {"channels": 10**9}], "channels must be an integer from 8 to 1024"),
        ([STEM | {"stride": 0}], "stride must be an integer from 1 to 8, got 0"),
        ([STEM | {"dilation": True}], "dilation must be an integer"),
        ([STEM | {"reads_memory": 2}], "reads_memory must be true or false"),
        ([STEM | {"kernel_size": 3}], "kernel_size must be at least its stride of 8, got 3"),
        ([READER, STEM], r"layers\[0\].reads_memory requires 1 frame per hop, got 8"),
        ([STEM, READER, WRITER], r"layers\[2\].writes_memory requires a later layer"),
        ([STEM], "set memory = 0"),
        ([STEM, *[READER | {"channels": 1024, "kernel_size": 16}] * 8], "at most 64,000,000"),
    ],
)
def test_invalid_table_raises_one_line_error(layers, expected_message):
    with pytest.raises(ModelError, match=expected_message) as error:
        build_network("vqccm", "live", 3, {"layers": layers})
    assert "\n" not in str(error.value)


def test_weight_limit_includes_width():
    layers = [STEM, *[READER | {"channels": 1024}] * 2]
    with pytest.raises(ModelError, match="at most 64,000,000"):
        build_network("vqccm", "live", 3, {"layers": layers, "width": 8})


def test_scalar_option_rejects_a_table():
    with pytest.raises(ModelError, match="width must be a number"):
        build_network("vqccm", "live", 3, {"width": [ROW]})


def test_malformed_table_is_rejected_before_training():
    with pytest.raises(argparse.ArgumentTypeError, match="layers is not a TOML array"):
        parse_network_option("layers=[{channels: 16}]")
    with pytest.raises(SettingsError, match="network"):
        validate_recipe({"network": {"layers": [16, 24]}}, origin="train")
