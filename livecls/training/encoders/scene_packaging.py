"""Fitting of the scene encoder: ASNet features, and a projection that separates recordings."""

import numpy as np

from livecls.arrays import Array, Arrays
from livecls.audio.samples import RATE_HZ, Samples
from livecls.augmentation.acoustics import convert_db_to_gain
from livecls.datasets.corpus import Corpus
from livecls.datasets.specification import DatasetConfig
from livecls.inference.template_engine import compute_descriptor_vector
from livecls.model_format.archive import ModelFile
from livecls.models.asnet.extractor import FeatureExtractor
from livecls.models.asnet.features import HOP_SAMPLES
from livecls.models.templates import normalize_vectors
from livecls.progress import track_progress
from livecls.schema import convert_to_struct
from livecls.training.asnet.fit import AsnetOptions
from livecls.training.asnet.frontend import create_frontend_arrays
from livecls.training.encoders.packaging import package_encoder
from livecls.training.encoders.whitening import fit_whitening
from livecls.training.recipe import Recipe

_EMBEDDING_SIZE, _COVARIANCE_SHRINKAGE = 96, 0.05
_MIN_CLIP_SAMPLES, _MAX_CLIP_SAMPLES = 9 * RATE_HZ, 90 * RATE_HZ
_WINDOW_STRIDE_HOPS = 6
_GAIN_OFFSET_DB = 5
_BACKGROUND_WINDOWS_PER_CLIP = 6
# Scales the readout weights down, since they have twice as many dimensions as the static features.
_READOUT_STD_FACTOR = 2.0


def package_scene_encoder(
    recipe: Recipe, dataset_configs: list[DatasetConfig], train_corpus: Corpus
) -> ModelFile:
    """Fit the projection, with each scene recording as one class, and return the encoder file."""
    rng = np.random.default_rng(0)
    options = convert_to_struct(recipe.network, AsnetOptions, origin=recipe.name)
    recordings = [
        clip.get_samples(0, _MAX_CLIP_SAMPLES)
        for clip in train_corpus.get_clips("scenes")
        if len(clip.pcm) >= _MIN_CLIP_SAMPLES
    ]
    arrays = create_frontend_arrays((audio[:_MIN_CLIP_SAMPLES] for audio in recordings), rng)
    descriptor_groups = []
    for audio in track_progress(recordings, "Scanning"):
        # Add a scaled copy, since microphone gain varies between recordings of the same scene.
        gain_db = float(rng.choice((-_GAIN_OFFSET_DB, _GAIN_OFFSET_DB)))
        variants = audio, audio[:_MIN_CLIP_SAMPLES] * np.float32(convert_db_to_gain(gain_db))
        descriptor_groups.append(
            np.vstack([_compute_descriptors(variant, arrays, options) for variant in variants])
        )
    feature_std = np.vstack(descriptor_groups).std(axis=0) + 1e-6
    extractor = _create_extractor(recordings[0][:HOP_SAMPLES], arrays, options)
    static_count = len(extractor.compute_descriptor(1)["static"])
    readout_std = np.sqrt(np.square(feature_std[static_count:]).mean())
    feature_std[static_count:] = _READOUT_STD_FACTOR * readout_std
    mean, projection = fit_whitening(
        [descriptors / feature_std for descriptors in descriptor_groups],
        output_size=_EMBEDDING_SIZE,
        shrinkage=_COVARIANCE_SHRINKAGE,
    )
    background_descriptors = np.vstack(
        [rng.choice(descriptors, _BACKGROUND_WINDOWS_PER_CLIP) for descriptors in descriptor_groups]
    )
    background = normalize_vectors((background_descriptors / feature_std - mean) @ projection)
    arrays |= {
        "ridge": np.array(options.ridge),
        "centre": mean * feature_std,
        "spread": feature_std,
        "projection": projection.astype(np.float16),
        "background": background,
        "common": background[:0],
    }
    return package_encoder(
        recipe,
        dataset_configs,
        arrays,
        step=None,
        window_s=options.window_hops * HOP_SAMPLES / RATE_HZ,
        warm_up_s=1.0,
        hop_samples=HOP_SAMPLES,
    )


def _create_extractor(
    initial_audio: Samples, arrays: Arrays, options: AsnetOptions
) -> FeatureExtractor:
    extractor = FeatureExtractor(arrays, window_hops=options.window_hops)
    extractor.process_audio(initial_audio)
    return extractor


def _compute_descriptors(audio: Samples, arrays: Arrays, options: AsnetOptions) -> Array:
    """Return shape (windows, features), with one full window every `_WINDOW_STRIDE_HOPS`."""
    stride = _WINDOW_STRIDE_HOPS * HOP_SAMPLES
    warm_up_samples = options.window_hops * HOP_SAMPLES - stride
    extractor, descriptors = _create_extractor(audio[:warm_up_samples], arrays, options), []
    for start in range(warm_up_samples, len(audio) - stride + 1, stride):
        extractor.process_audio(audio[start : start + stride])
        descriptors.append(compute_descriptor_vector(extractor, options.ridge))
    return np.array(descriptors)
