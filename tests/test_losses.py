"""Loss terms, the training forward pass and the Muon optimizer."""

import math

import pytest
import torch
from helpers import TORCH_DEVICES
from torch.nn import functional

from livecls.models.registry import build_network
from livecls.models.state import InitialState, StreamingState
from livecls.training import losses
from livecls.training.loss_module import ForwardPass, LossModule
from livecls.training.muon import MuonAdamW


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("kernel_size", "stride", "dilation"), [(1, 1, 1), (2, 2, 1), (5, 2, 1), (4, 2, 1), (3, 1, 4)]
)
def test_initial_state_extracts_the_windows_of_an_empty_state(kernel_size, stride, dilation):
    frames = torch.randn(2, 16, 3)
    options = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    expected = StreamingState({}).extract_windows("layer", frames, **options)
    assert torch.equal(InitialState().extract_windows("layer", frames, **options), expected)


@pytest.mark.parametrize("architecture", ["vqccm", "bcnn"])
def test_forward_pass_matches_the_streaming_step(architecture):
    network, audio = build_network(architecture, "live", 4, {}).eval(), torch.randn(2, 12_800) / 10
    torch.testing.assert_close(ForwardPass(network, None)(audio)[0], network(audio, {})[0])


def test_keyword_losses_select_their_hops():
    logits = [torch.tensor([[[0.5, 0.3, 0.2], [0.1, 0.3, 0.6], [0.2, 0.1, 0.7]]]).log()]
    batch = {"target_mask": torch.tensor([[[1, 1, 0], [0, 0, 1], [1, 0, 1]]]).bool()}
    for compute_loss, expected_likelihood in (
        (losses.compute_partial_label_loss, (0.8 * 0.6 * 0.9) ** (1 / 3)),
        (losses.compute_miss_loss, 0.6),
        (losses.compute_false_positive_loss, 0.8),
    ):
        assert compute_loss(logits, batch).item() == pytest.approx(-math.log(expected_likelihood))


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_phoneme_loss_equals_ctc_of_the_unmasked_frames(device):
    logits, phonemes = torch.randn(1, 40, 6, requires_grad=True), torch.arange(12)[None] % 5 + 1
    mask = (torch.arange(20) >= 5)[None]
    batch = {"phonemes": phonemes, "phoneme_count": torch.tensor([12]), "phoneme_mask": mask}
    batch = {key: value.to(device) for key, value in batch.items()}
    loss = losses.compute_phoneme_loss([None, logits.to(device)], batch)
    expected = functional.ctc_loss(logits[0, 10:].log_softmax(-1), phonemes[0], (30,), (12,))
    torch.testing.assert_close(loss.cpu(), expected)
    loss.backward()
    assert not logits.grad[0, :10].any() and logits.grad[0, 10:].all()


def test_distillation_moves_the_student_towards_a_frozen_teacher():
    student, teacher = (build_network("coscov", "live", 4, {"width": 0.25}) for _ in range(2))
    terms = {"distillation": losses.LossTerm(4, losses.compute_distillation_loss)}
    batch, teacher_pass = {"audio": torch.randn(2, 12_800) / 10}, ForwardPass(teacher.eval(), None)
    assert LossModule(teacher, terms, teacher_pass, teacher_pass)(batch, 0).item() == 0
    module = LossModule(student.eval(), terms, ForwardPass(student, None), teacher_pass)
    optimizer, initial_loss = torch.optim.Adam(module.parameters(), 0.002), module(batch, 0).item()
    for _ in range(20):
        optimizer.zero_grad()
        module(batch, 0).backward()
        optimizer.step()
    assert module(batch, 0).item() < initial_loss / 4
    assert all(parameter.grad is None for parameter in teacher.parameters())


def create_muon_optimizer(matrix, bias):
    groups = [{"params": [matrix], "use_muon": True}, {"params": [bias]}]
    return MuonAdamW(groups, lr=0.01, weight_decay=0)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (16, 12, 4)])
def test_muon_orthogonalizes_matrix_updates_and_applies_adamw_to_the_rest(shape):
    matrix, bias = torch.zeros(shape, requires_grad=True), torch.zeros(3, requires_grad=True)
    gradient = (torch.randn(shape).flatten(1) * torch.logspace(0, 1, shape[0])[:, None]).view(shape)
    matrix.grad, bias.grad = gradient.clone(), torch.tensor([5, -0.1, 2])
    create_muon_optimizer(matrix, bias).step()
    singular_values = torch.linalg.svdvals(matrix.flatten(1)) / (0.01 * 0.2 * 48**0.5)
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25
    assert (matrix * gradient).sum() < 0
    torch.testing.assert_close(bias, torch.tensor([-0.01, 0.01, -0.01]))


@pytest.mark.parametrize(("gradient", "is_skipped"), [(math.inf, True), (1.0, False)])
def test_grad_scaler_skips_a_muon_step_with_an_overflow(gradient, is_skipped):
    matrix, bias = torch.zeros(4, 4, requires_grad=True), torch.zeros(3, requires_grad=True)
    optimizer, scaler = create_muon_optimizer(matrix, bias), torch.GradScaler("cpu")
    scaler.scale((matrix * gradient).sum() + bias.sum()).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert matrix.isfinite().all() and matrix.any() == bias.any() != is_skipped
