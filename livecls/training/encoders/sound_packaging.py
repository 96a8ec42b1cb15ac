"""Packaging of the sound encoder, with the background sounds that calibrate enrolled labels.

An embedding is the whitened mean of several layer outputs over the last second. The early layers
retain features that the training classes did not need.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional

from livecls.audio.samples import HOP_SAMPLES, Samples
from livecls.augmentation import acoustics
from livecls.augmentation.simulator import RecordingSimulator
from livecls.datasets.corpus import ClipSampler, Corpus, group_by_label
from livecls.datasets.specification import DatasetConfig, Role
from livecls.enrollment.tasks.registry import ENROLLMENT_TASKS
from livecls.model_format.archive import ModelFile
from livecls.models.state import StreamingState
from livecls.models.templates import Frames, normalize_vectors
from livecls.models.vqccm.live import LiveVqccm
from livecls.training.encoders.packaging import package_encoder
from livecls.training.encoders.whitening import fit_whitening
from livecls.training.recipe import Recipe
from livecls.training.synthesis.speech import AUGMENTATION, BackgroundPlanner

_EMBEDDING_SIZE, _COVARIANCE_SHRINKAGE = 128, 1.0
_LAYER_INDICES = (3, 6)  # The last layer with two frames per hop, and the final layer.
_MAX_CLIPS_PER_CLASS, _MAX_CLIP_SAMPLES = 40, 62 * HOP_SAMPLES
_EXCERPT_SAMPLES = 32 * HOP_SAMPLES
# The number of background embeddings, and of their k-means centroids to use as competitors.
_BACKGROUND_COUNTS_BY_ROLE: dict[Role, tuple[int, int]] = {
    "speech": (500, 8),
    "music": (500, 12),
    "noise": (250, 0),
    "sounds": (1250, 0),
}
_SILENCE_PROTOTYPE_COUNT = 6
_SILENCE_SIMILARITY_THRESHOLD, _ACTIVITY_TEMPERATURE = 0.6, 0.06


class _SoundEncoderStep(nn.Module):
    """Outputs one row per hop: a unit-norm embedding, then the probability that it is not silence.

    While `projection` is None, a row holds the unprojected layer means, then 0. The columns of
    `quiet` are the silence prototypes.
    """

    def __init__(self, network: LiveVqccm) -> None:
        super().__init__()
        self.network = network
        self.projection: nn.Linear | None = None
        self.quiet = nn.Parameter(torch.zeros(_EMBEDDING_SIZE, _SILENCE_PROTOTYPE_COUNT))

    def forward(
        self, audio: Tensor, state: Mapping[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        stream_state, network = StreamingState(state), self.network
        frames = network.extract_features(audio.reshape(-1), stream_state)
        layer_outputs = network.compute_layer_outputs(frames, stream_state)
        middle_output, final_output = (layer_outputs[index] for index in _LAYER_INDICES)
        middle_output = middle_output.reshape(-1, 2, middle_output.shape[-1]).mean(1)
        head_output = network.head(final_output, stream_state)
        features = torch.cat((middle_output, final_output, head_output), dim=1)
        features = self.projection(features) if self.projection else features
        windows = stream_state.extract_windows("recent", features, kernel_size=network.average.hops)
        means = windows.reshape(-1, network.average.hops, features.shape[-1]).mean(1)
        if not self.projection:
            return functional.pad(means, (0, 1)), stream_state.next_state
        embeddings = functional.normalize(means)
        silence_similarity = (embeddings @ self.quiet).amax(1, keepdim=True)
        logits = (_SILENCE_SIMILARITY_THRESHOLD - silence_similarity) / _ACTIVITY_TEMPERATURE
        return torch.cat((embeddings, logits.sigmoid()), dim=1), stream_state.next_state


@torch.no_grad()
def package_sound_encoder(
    network: LiveVqccm, recipe: Recipe, dataset_configs: list[DatasetConfig], train_corpus: Corpus
) -> ModelFile:
    """Fit the projection and the competitors on `train_corpus`, and return the encoder file."""
    step, rng = _SoundEncoderStep(network), np.random.default_rng(0)
    simulator = RecordingSimulator(
        train_corpus.get_clips("rooms"), AUGMENTATION, torch.device("cpu")
    )
    background_planner = BackgroundPlanner(train_corpus, rng)

    def simulate_recording(audio: Samples) -> Samples:
        noise, speech = background_planner.plan_tracks(len(audio))
        foreground = torch.from_numpy(audio / np.float32(acoustics.compute_rms(audio)))[None]
        background = torch.from_numpy(noise.render() + speech.render())[None]
        recordings = simulator.simulate(foreground, background, int(rng.integers(2**63)))
        recording: Samples = recordings[0].numpy()
        return recording

    def encode_audio(audio: Samples) -> Frames:
        frames: Frames = step(torch.from_numpy(audio), {})[0].numpy()
        return frames

    def encode_first_segment(audio: Samples) -> Frames:
        return ENROLLMENT_TASKS["sounds"].extract_segments(audio, encode_audio)[0].frames

    def sample_audio(sampler: ClipSampler) -> Samples:
        clip = sampler.sample_clip(rng)
        return acoustics.sample_excerpt(clip, min(_EXCERPT_SAMPLES, len(clip.pcm)), rng)

    class_features = []
    for label, clips in group_by_label(train_corpus.get_clips("sounds")).items():
        if label not in recipe.labels:
            continue
        examples = [clip.get_samples(0, _MAX_CLIP_SAMPLES) for clip in clips[:_MAX_CLIPS_PER_CLASS]]
        examples += [simulate_recording(audio) for audio in examples[::3]]
        means = [encode_first_segment(audio).mean(axis=0) for audio in examples if audio.any()]
        class_features.append(np.array(means))
    step.projection = _fit_projection(class_features)

    room_tones = [acoustics.generate_room_tone(_EXCERPT_SAMPLES, rng) for _ in range(200)]
    room_tone_embeddings = np.array(
        [encode_audio(audio)[rng.integers(6, 32), :-1] for audio in room_tones]
    )
    digital_silence = encode_audio(np.zeros(_EXCERPT_SAMPLES, np.float32))[-1:, :-1]
    competitors = [
        _compute_centroids(room_tone_embeddings, _SILENCE_PROTOTYPE_COUNT - 1),
        digital_silence,
    ]
    step.quiet.copy_(torch.from_numpy(np.vstack(competitors).T))

    background = []
    for role, (embedding_count, competitor_count) in _BACKGROUND_COUNTS_BY_ROLE.items():
        sampler = ClipSampler.from_corpus(train_corpus, role)
        excerpts = (sample_audio(sampler) for _ in range(2 * embedding_count))
        segments = (encode_first_segment(audio) for audio in excerpts if audio.any())
        background.append(np.array([rng.choice(next(segments)) for _ in range(embedding_count)]))
        if competitor_count:
            competitors.append(_compute_centroids(background[-1], competitor_count))
    arrays = {"background": np.vstack(background), "common": np.vstack(competitors)}
    return package_encoder(recipe, dataset_configs, arrays, step=step, window_s=network.window_s)


def _fit_projection(class_features: Sequence[Frames]) -> nn.Linear:
    """Scale the three layers to equal mean variance, then fit within-class whitening."""
    variances = np.vstack(class_features).var(axis=0).reshape(len(_LAYER_INDICES) + 1, -1)
    scale = (variances.mean(axis=1) ** -0.5).repeat(variances.shape[1])
    mean, projection = fit_whitening(
        [features * scale for features in class_features],
        output_size=_EMBEDDING_SIZE,
        shrinkage=_COVARIANCE_SHRINKAGE,
    )
    linear = nn.Linear(*projection.shape)
    linear.weight.copy_(torch.from_numpy(projection.T * scale))
    linear.bias.copy_(torch.from_numpy(-mean @ projection))
    return linear


def _compute_centroids(embeddings: Frames, cluster_count: int) -> Frames:
    kmeans = KMeans(cluster_count, n_init=3, random_state=0).fit(embeddings)
    return normalize_vectors(kmeans.cluster_centers_)
