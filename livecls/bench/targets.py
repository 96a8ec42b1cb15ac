"""Performance targets, as upper limits on the measurements of one benchmark run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from livecls.bench.measurement import Measurement

_MICROWAKEWORD = "pymicro-wakeword"
_OPENWAKEWORD = "openwakeword"


class TargetResult(NamedTuple):
    """A target, which is met if `value` <= `limit`."""

    name: str
    value: float
    limit: float


def evaluate_targets(measurements: Sequence[Measurement], model: str) -> Iterator[TargetResult]:
    """Yield each target whose inputs were measured. `model` is the command benchmarks' model."""
    costs = {result.name: result.core_share or result.wall_s or 0.0 for result in measurements}
    peak_mib = {result.name: result.peak_mib for result in measurements}

    def defer_ratio(numerator: str, denominator: str) -> Callable[[], float]:
        return lambda: costs[numerator] / costs[denominator]

    high_cost_models = (name for name in costs if name.startswith(("asnet-", "bcnn-")))
    targets: list[tuple[str, Callable[[], float], float]] = [
        (f"{model}, by {_MICROWAKEWORD}", defer_ratio(model, _MICROWAKEWORD), 0.5),
        (f"{model}, by {_OPENWAKEWORD}", defer_ratio(model, _OPENWAKEWORD), 0.05),
        *(
            (f"{name}, by {_OPENWAKEWORD}", defer_ratio(name, _OPENWAKEWORD), 0.25)
            for name in high_cost_models
        ),
        (
            "a microphone less 0.3% of a core, by only capturing",
            lambda: (costs["a microphone"] - 0.003) / costs["only capturing"],
            1.5,
        ),
        ("UI at 80x24, % of a core", lambda: 100 * costs["UI at 80x24"], 4),
        ("UI at 200x60, % of a core", lambda: 100 * costs["UI at 200x60"], 4),
        ("memory on a microphone, MiB", lambda: peak_mib["a microphone"], 100),
        (
            f"first prediction, by loading {_OPENWAKEWORD}",
            defer_ratio("first prediction", f"loading {_OPENWAKEWORD}"),
            1 / 3,
        ),
        ("--help, by bare Python", defer_ratio("--help", "bare Python"), 3),
        (
            f"an hour's file, by {_MICROWAKEWORD}",
            lambda: costs["an hour's file"] / 3600 / costs[_MICROWAKEWORD],
            0.2,
        ),
        (
            "memory for ten hours, by a minute's",
            lambda: peak_mib["ten hours' file"] / peak_mib["a minute's file"],
            1.05,
        ),
        *(
            (f"{name}, by decoding", defer_ratio(name, "decoding the clips"), 3)
            for name in ("classify the clips", "eval --clips-only", "eval")
        ),
    ]
    for name, compute_value, limit in targets:
        with suppress(KeyError):
            yield TargetResult(name, compute_value(), limit)
