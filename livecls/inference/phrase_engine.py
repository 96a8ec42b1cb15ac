"""The engine for typed keywords: generated templates, beside another engine's classes."""

import math
from typing import Any

from livecls.audio.samples import Samples
from livecls.inference.protocols import EMBEDDINGS_OUTPUT, Engine, HeadOutputs
from livecls.model_format.card import DEFAULT_SENSITIVITY
from livecls.model_format.phrase_card import PhraseCard
from livecls.models.templates import DtwMatcher
from livecls.phrases.generator import STYLES, TemplateGenerator
from livecls.phrases.scorer import PhraseScorer


class PhraseEngine:
    """Outputs the probabilities of `card.labels`, from those of `network`, in `card.class_labels`.

    `encoder` gives the embeddings that `generator` predicts. If it is None, `network` does.
    """

    def __init__(
        self,
        card: PhraseCard,
        generator: TemplateGenerator,
        network: Engine,
        encoder: Engine | None,
    ) -> None:
        self.name, self.head_name = network.name, card.primary_head.name
        self.engines = [network, encoder] if encoder else [network]
        self.bank = generator.create_bank(
            [row.pronunciations for row in card.typed.values()], rejects_near_phrases=True
        )
        self.scorer_arguments = _get_scorer_arguments(card, generator.logit_slope)

    def create_stepper(self) -> "_PhraseStepper":
        return _PhraseStepper(self)


def _get_scorer_arguments(card: PhraseCard, logit_slope: float) -> dict[str, Any]:
    """Return JSON values, so that a score at its threshold has the default confidence."""
    logit_offsets = []
    for label, phrase in card.typed.items():
        confidence = card.get_thresholds(label)[DEFAULT_SENSITIVITY - 1]
        for threshold in phrase.thresholds:
            offset = math.log(confidence / (1 - confidence)) - logit_slope * threshold
            logit_offsets += [offset] * len(phrase.pronunciations)
    return {
        "logit_slope": logit_slope,
        "logit_offsets": logit_offsets,
        "template_counts": [len(STYLES) * len(row.pronunciations) for row in card.typed.values()],
        # Of two phrases that match equally well, the longer has more evidence.
        "weights": [math.sqrt(len(row.pronunciations[0])) for row in card.typed.values()],
        "class_columns": list(map(card.labels.index, card.class_labels)),
        "label_count": len(card.labels),
    }


class _PhraseStepper:
    def __init__(self, engine: PhraseEngine) -> None:
        self._steppers = [inner_engine.create_stepper() for inner_engine in engine.engines]
        self._matcher, self._scorer = (
            DtwMatcher(engine.bank),
            PhraseScorer(**engine.scorer_arguments),
        )
        self._head_name = engine.head_name

    def __call__(self, audio: Samples) -> HeadOutputs:
        outputs = [stepper(audio) for stepper in self._steppers]
        scores = self._matcher(outputs[-1][EMBEDDINGS_OUTPUT][:, :-1])
        return {self._head_name: self._scorer(outputs[0][self._head_name], scores)}

    def reset(self) -> None:
        for stepper in self._steppers:
            stepper.reset()
        self._matcher.reset()
        self._scorer.reset()
