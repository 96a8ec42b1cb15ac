"""The resumable training loop, limited by a step count or a duration."""

import ctypes
import io
import math
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any

import torch

from livecls.datasets.corpus import Corpus
from livecls.errors import SettingsError
from livecls.files import replace_atomically
from livecls.models.network import Network
from livecls.progress import print_progress, show_timed_progress
from livecls.training.batches import BatchDataset
from livecls.training.distributed import DistributedContext
from livecls.training.loss_module import ForwardPass, LossModule, select_autocast_dtype
from livecls.training.losses import LossTerm, compute_distillation_loss
from livecls.training.mining import HardNegative, HardNegativeMiner
from livecls.training.objectives import HardNegativeConsumer, Objective, create_objective
from livecls.training.optimizer import create_optimizer, set_learning_rates
from livecls.training.recipe import Recipe

_CHECKPOINT_INTERVAL_S = 60.0
_MAX_GRADIENT_NORM = 2.0
_DIVERGENCE_THRESHOLD = 1e30
_LOSS_EMA_WEIGHT = 0.02
_SPEC_AUGMENT_END_FRACTION = 0.95  # Batch norm statistics then adapt to unmasked features.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # Parameters of glibc's mallopt().


def train_network(
    network: Network,
    corpus: Corpus,
    recipe: Recipe,
    *,
    checkpoint_path: Path,
    context: DistributedContext,
    objective: Objective | None = None,
    teacher: Network | None = None,
) -> None:
    """Train `network` in place, and leave it on the CPU in eval mode.

    Training resumes from `checkpoint_path` if that file exists. On SIGINT or SIGTERM, it completes
    the current step, saves a checkpoint and raises KeyboardInterrupt.
    """
    config, device, is_main_process = recipe.training, context.device, context.is_main_process
    objective = objective or create_objective(network, recipe)
    dataset = BatchDataset(corpus, config, objective, rank=context.rank, device=device)
    miner = HardNegativeMiner(dataset, recipe, objective.mined_roles)
    autocast_dtype = select_autocast_dtype(device) if config.mixed_precision else None
    create_forward_pass = partial(
        ForwardPass,
        autocast_dtype=autocast_dtype,
        use_compile=config.compile and device.type == "cuda",
    )
    terms = dict(objective.loss_terms)
    if teacher:
        terms["distillation"] = LossTerm(config.distillation_weight, compute_distillation_loss)
    frozen_modules = list(filter(_is_frozen, network.modules()))
    _set_training_mode(network.to(device), frozen_modules)
    loss_module = LossModule(
        network,
        terms,
        create_forward_pass(network),
        create_forward_pass(teacher.to(device)) if teacher else None,
    )
    optimizer = create_optimizer(network, config)
    scaler = torch.GradScaler(device.type, enabled=autocast_dtype == torch.float16)
    step, elapsed_s = 0, 0.0
    hard_negatives: list[HardNegative] = []
    if checkpoint_bytes := context.broadcast_object(
        is_main_process and checkpoint_path.exists() and checkpoint_path.read_bytes()
    ):
        try:
            step, elapsed_s, hard_negatives = _load_checkpoint(checkpoint_bytes, network, optimizer)
        except Exception as error:  # The exceptions of torch.load have no narrower base class.
            raise SettingsError(
                f"Checkpoint {checkpoint_path} is corrupt or from another version. "
                "Delete it to restart training."
            ) from error
        if is_main_process:
            print_progress(f"Resuming after step {step}")
    else:
        # The first forward pass initializes the codebooks. DDP then broadcasts those of rank 0.
        # It also compiles the network, outside the time budget.
        loss_module(dataset.transfer_batch(dataset[0]), 0.0).backward()
    parallel_module = context.wrap_module(loss_module)

    def compute_progress(step_count: int) -> float:
        """Return the consumed fraction of `steps` or of `minutes`, whichever is greater."""
        step_fraction = step_count / (config.steps or math.inf)
        return max(step_fraction, elapsed_s / 60 / (config.minutes or math.inf))

    def iterate_batches() -> Iterator[dict[str, Any]]:
        """Restart the workers at the current step, with the current hard negatives."""
        if isinstance(dataset.generator, HardNegativeConsumer):
            dataset.generator.set_hard_negatives(miner.extract_excerpts(hard_negatives))
        return dataset.iterate_batches(step, worker_count=context.worker_count)

    with (
        _configure_cpu(max_threads=context.core_count - context.worker_count),
        _defer_stop_signals() as stop_event,
        show_timed_progress("Training", enabled=is_main_process) as update_progress,
    ):
        batches = iterate_batches()
        time_origin_s, last_checkpoint_s, loss_ema = monotonic() - elapsed_s, elapsed_s, 0.0
        loop_start_s, data_wait_s = perf_counter(), 0.0
        while compute_progress(step) < 1:
            seed = dataset.compute_seed(step)
            is_mining_due = step % config.mining_steps == 0 and (step or recipe.earlier)
            if objective.mined_roles and is_mining_due:
                forward_pass = ForwardPass(network.eval(), autocast_dtype)
                hard_negatives = context.gather_lists(miner.find_hard_negatives(forward_pass, seed))
                _set_training_mode(network, frozen_modules)
                batches = iterate_batches()
            set_learning_rates(optimizer, network, min(1, max(compute_progress(step + 1), 1e-4)))
            torch.manual_seed(seed)
            fetch_start_s, batch = perf_counter(), next(batches)
            data_wait_s += perf_counter() - fetch_start_s
            use_masks = config.augment and compute_progress(step) < _SPEC_AUGMENT_END_FRACTION
            mask_probability = objective.mask_probability * use_masks
            loss = parallel_module(dataset.transfer_batch(batch), mask_probability)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
            scaler.step(optimizer)
            scaler.update()
            step += 1
            elapsed_s, should_stop, max_loss = context.all_reduce_max(
                (monotonic() - time_origin_s, stop_event.is_set(), loss.nan_to_num(math.inf).item())
            )
            if max_loss > _DIVERGENCE_THRESHOLD:
                raise SettingsError(
                    f"Training diverged at step {step}. "
                    f"Lower learning_rate, which is {config.learning_rate:g}."
                )
            loss_ema = loss_ema + (max_loss - loss_ema) * _LOSS_EMA_WEIGHT if loss_ema else max_loss
            progress = min(1, compute_progress(step))
            is_checkpoint_due = elapsed_s - last_checkpoint_s >= _CHECKPOINT_INTERVAL_S
            if is_main_process and (should_stop or progress == 1 or is_checkpoint_due):
                checkpoint = {
                    "network": network.state_dict(),
                    "optimiser": optimizer.state_dict(),
                    "step": step,
                    "spent_s": elapsed_s,
                    "mistakes": list(map(tuple, hard_negatives)),
                }
                with replace_atomically(checkpoint_path) as file:
                    torch.save(checkpoint, file)
                last_checkpoint_s = elapsed_s
            remaining_s = elapsed_s * (1 - progress) / max(progress, 1e-9)
            update_progress(progress, remaining_s, f"step {step}, loss {loss_ema:.3f}")
            if should_stop:
                if is_main_process:
                    print_progress(f"Stopped after step {step}. Run the same command to resume.")
                raise KeyboardInterrupt
    if is_main_process and data_wait_s:
        wait_fraction = data_wait_s / (perf_counter() - loop_start_s)
        print_progress(f"Training waited for examples {wait_fraction:.0%} of the time")
    network.cpu().eval()


def _is_frozen(module: torch.nn.Module) -> bool:
    return {parameter.requires_grad for parameter in module.parameters()} == {False}


def _set_training_mode(network: Network, frozen_modules: list[torch.nn.Module]) -> None:
    """Keep frozen modules in eval mode, so that their batch norm statistics are frozen too."""
    network.train()
    for module in frozen_modules:
        module.eval()


def _load_checkpoint(
    checkpoint_bytes: bytes, network: Network, optimizer: torch.optim.Optimizer
) -> tuple[int, float, list[HardNegative]]:
    """Restore `network` and `optimizer`. Return the step, elapsed seconds and hard negatives."""
    checkpoint = torch.load(io.BytesIO(checkpoint_bytes), "cpu", weights_only=True)
    network.load_state_dict(checkpoint["network"])
    optimizer.load_state_dict(checkpoint["optimiser"])
    hard_negatives = [HardNegative(*indices) for indices in checkpoint["mistakes"]]
    return checkpoint["step"], checkpoint["spent_s"], hard_negatives


@contextmanager
def _defer_stop_signals() -> Iterator[threading.Event]:
    """Make SIGINT and SIGTERM set the yielded event, so that the current step can complete."""
    stop_event, stop_signals = threading.Event(), (signal.SIGINT, signal.SIGTERM)
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: stop_event.set())
        for signal_number in stop_signals
    }
    try:
        yield stop_event
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


@contextmanager
def _configure_cpu(*, max_threads: int) -> Iterator[None]:
    """Tune malloc, flush denormals to zero, and limit torch to `max_threads` threads."""
    if platform.libc_ver()[0] == "glibc":
        # By default glibc returns each step's tensors to the kernel, which takes 20% of the time.
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 30)
    torch.set_flush_denormal(True)
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(max(1, min(max_threads, previous_thread_count)))
    try:
        yield
    finally:
        # Flush-to-zero affects all arithmetic in this thread, including `> 0` checks on settings.
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous_thread_count)
