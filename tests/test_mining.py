"""Hard negative mining with a bundled keyword model."""

import numpy as np
import pytest
from helpers import RATE_HZ, convert_to_int16, generate_noise_floor, load_demo_phrase

from livecls.datasets.corpus import Clip, Corpus
from livecls.datasets.specification import DatasetConfig
from livecls.inference.step import load_network
from livecls.training.batches import BatchDataset
from livecls.training.loss_module import ForwardPass
from livecls.training.mining import HardNegativeMiner
from livecls.training.objectives import create_objective
from livecls.training.recipe import Recipe, TrainingConfig


def mine_recordings(model, role, recordings):
    """Return the miner, and its hard negatives in `recordings`."""
    clips = [Clip("other", convert_to_int16(audio), 0, 0) for audio in recordings]
    config, network = TrainingConfig(augment=False, batch_size=4), load_network(model.file)
    recipe = Recipe("test", "vqccm", model.card.event_labels, "keywords", training=config)
    objective = create_objective(network, recipe)
    dataset = BatchDataset(Corpus([(DatasetConfig("negatives", role), clips)]), config, objective)
    miner = HardNegativeMiner(dataset, recipe, (role,))
    assert role in objective.mined_roles
    return miner, miner.find_hard_negatives(ForwardPass(network, None), seed=0)


@pytest.mark.parametrize("role", ["sounds", "speech"])
def test_top_hard_negative_is_located_and_extracted_with_pre_roll(model, role):
    """A keyword in a negative recording has the highest false positive probability."""
    keyword = load_demo_phrase("yes")
    recordings = [
        generate_noise_floor(10),
        np.concatenate((generate_noise_floor(21), keyword, generate_noise_floor(9))),
        generate_noise_floor(3),
    ]
    miner, (hard_negative, *_) = mine_recordings(model, role, recordings)
    assert hard_negative.clip_index == 1
    assert 21 < hard_negative.sample_index / RATE_HZ < 21.5 + len(keyword) / RATE_HZ
    ((actual_role, excerpt),) = miner.extract_excerpts([hard_negative])
    assert actual_role == role and excerpt.output_samples < 3 * RATE_HZ
    assert excerpt.clip.pcm[excerpt.start : excerpt.end].max() == convert_to_int16(keyword).max()


def test_speech_as_short_as_one_keyword_is_not_mined(model):
    assert mine_recordings(model, "speech", [load_demo_phrase("yes")])[1] == []
