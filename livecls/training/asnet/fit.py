"""Fits ASNet to labeled windows that are synthesized to resemble streaming input."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from livecls.arrays import encode_npz
from livecls.audio.samples import Samples
from livecls.datasets.corpus import Corpus
from livecls.datasets.specification import PositiveFloat
from livecls.errors import SettingsError
from livecls.models.asnet.extractor import FeatureExtractor, stack_descriptors
from livecls.models.asnet.features import HOP_SAMPLES
from livecls.progress import track_progress
from livecls.training.asnet.frontend import create_frontend_arrays
from livecls.training.asnet.fusion import KernelConfig, fit_fusion
from livecls.training.asnet.heads import fit_head
from livecls.training.recipe import Recipe
from livecls.training.registry import TRAINING_TASKS
from livecls.training.synthesis.sampling import compute_cumulative_class_weights
from livecls.training.synthesis.windows import WindowSynthesizer

_NORMALIZATION_EXAMPLE_COUNT = 500
# About 1/20 of a feature's standard deviation. Quantized support vectors compress better.
_QUANTIZATION_STEP = 2**-9
_MAX_WINDOW_COUNT = 20_000  # The kernel matrix size is quadratic in the window count.


class AsnetOptions(Struct, forbid_unknown_fields=True):
    """The keys of an ASNet recipe's [network] table."""

    window_hops: Annotated[int, Meta(ge=3, le=240)] = 20
    windows_per_class: Annotated[int, Meta(ge=2)] = 400
    ridge: PositiveFloat = 0.1  # The readout's ridge penalty per frame.
    sharpness: PositiveFloat = 0.5  # KernelConfig.relative_gamma
    regularisation: PositiveFloat = 0.03  # KernelConfig.regularization
    dynamic_share: Annotated[float, Meta(ge=0, le=1)] = 0.2  # `dynamic_fraction` of fit_head.
    penalty: PositiveFloat = 3.0  # The SVM's C.
    forest: bool = False  # Use a random forest instead of the SVM.


def fit_asnet(corpus: Corpus, recipe: Recipe, options: AsnetOptions) -> bytes:
    """Fit the front end, the fusion and the head, and return their arrays as npz bytes."""
    rng = np.random.default_rng(recipe.training.seed)
    synthesizer = WindowSynthesizer(corpus, recipe, rng)
    weights = np.diff(compute_cumulative_class_weights(synthesizer.labels, recipe), prepend=0)
    window_counts = np.ceil(weights / weights.mean() * options.windows_per_class).astype(int)
    if window_counts.sum() > _MAX_WINDOW_COUNT:
        raise SettingsError(
            f"windows_per_class={options.windows_per_class} gives {window_counts.sum()} windows, "
            f"and ASNet supports at most {_MAX_WINDOW_COUNT}. Lower windows_per_class."
        )
    class_indices = [recipe.classes.index(label) for label in synthesizer.labels]
    targets = rng.permutation(np.repeat(class_indices, window_counts))
    labels = [recipe.classes[index] for index in targets]

    def synthesize_example(label: str) -> Samples:
        """The last window contains `label`. Some are partial windows, as at a stream's start."""
        hop_count = options.window_hops
        if not TRAINING_TASKS[recipe.task].requires_whole_span:
            hop_count = hop_count + 2 if rng.random() < 0.75 else int(rng.integers(2, hop_count))
        return synthesizer.synthesize_window(label, hop_count * HOP_SAMPLES)

    normalization_clips = map(synthesize_example, labels[:_NORMALIZATION_EXAMPLE_COUNT])
    arrays = create_frontend_arrays(normalization_clips, rng)
    window_descriptors = []
    for label in track_progress(labels, "Extracting features"):
        extractor = FeatureExtractor(arrays, window_hops=options.window_hops)
        extractor.process_audio(synthesize_example(label))
        window_descriptors.append(extractor.compute_descriptor(options.ridge))
    descriptors = stack_descriptors(window_descriptors)
    arrays["ridge"] = np.array(options.ridge)
    arrays |= fit_fusion(descriptors, KernelConfig(options.sharpness, 0, options.regularisation))
    arrays |= fit_head(
        descriptors,
        targets,
        arrays,
        forest=options.forest,
        dynamic_fraction=options.dynamic_share,
        penalty=options.penalty,
    )
    # Support vectors and landmarks dominate the file size, and float16 is precise enough for them.
    if not options.forest:
        quantized = np.round(arrays["svm.vectors"] / _QUANTIZATION_STEP)
        arrays["svm.vectors"] = quantized * _QUANTIZATION_STEP
    for name in arrays:
        if name.endswith((".landmarks", ".vectors")):
            arrays[name] = arrays[name].astype(np.float16)
    return encode_npz(arrays)
