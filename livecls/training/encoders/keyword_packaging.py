"""Packaging of the word encoder, with the background speech that calibrates enrolled labels."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from livecls.audio.samples import HOP_SAMPLES
from livecls.augmentation.acoustics import sample_excerpt
from livecls.datasets.corpus import ClipSampler, Corpus
from livecls.datasets.specification import DatasetConfig
from livecls.model_format.archive import ModelFile
from livecls.models.network import Network
from livecls.training.encoders.packaging import package_encoder
from livecls.training.recipe import Recipe

_BACKGROUND_EXCERPT_COUNT = 360
_EXCERPT_SAMPLES = 72 * HOP_SAMPLES


class _WordEncoderStep(nn.Module):
    """Outputs one row per hop: a unit-norm embedding, then the voice activity probability."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, audio: Tensor, state: Mapping[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        outputs, next_state = self.network(audio.reshape(-1), state)
        embeddings, voice_logits = outputs.split((outputs.shape[1] - 1, 1), dim=1)
        frames = torch.cat((functional.normalize(embeddings), voice_logits.sigmoid()), dim=1)
        return frames, next_state


@torch.no_grad()
def package_word_encoder(
    network: Network, recipe: Recipe, dataset_configs: list[DatasetConfig], train_corpus: Corpus
) -> ModelFile:
    """Return the encoder file. Its `background` array has shape (hops, excerpts, features)."""
    step, rng = _WordEncoderStep(network), np.random.default_rng(0)
    clip_groups = [
        [clip for clip in clips if len(clip.pcm) >= _EXCERPT_SAMPLES]
        for _, clips in train_corpus.get_datasets("speech")
    ]
    speech_sampler = ClipSampler([(len(clips), clips) for clips in clip_groups])
    excerpts = (
        sample_excerpt(speech_sampler.sample_clip(rng), _EXCERPT_SAMPLES, rng)
        for _ in range(_BACKGROUND_EXCERPT_COUNT)
    )
    embeddings = [step(torch.from_numpy(audio), {})[0].numpy()[:, :-1] for audio in excerpts]
    background = np.stack(embeddings, axis=1)
    arrays = {"background": background, "common": background[0, :0]}
    return package_encoder(recipe, dataset_configs, arrays, step=step, window_s=network.window_s)
