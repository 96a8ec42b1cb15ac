"""Three-way merge of enrollment samples, for two writers that started from one model file."""

from collections.abc import Sequence
from dataclasses import replace

from livecls.enrollment.samples import EnrollmentSample
from livecls.labels import casefold_label


def merge_samples(
    base: Sequence[EnrollmentSample],
    local: Sequence[EnrollmentSample],
    saved: Sequence[EnrollmentSample],
) -> list[EnrollmentSample]:
    """Apply the additions and removals between `base` and `local` to `saved`."""
    base_keys, local_keys, saved_keys = (
        set(map(_get_merge_key, samples)) for samples in (base, local, saved)
    )
    removed_keys, existing_keys = base_keys - local_keys, base_keys | saved_keys
    retained = [sample for sample in saved if _get_merge_key(sample) not in removed_keys]
    return retained + [sample for sample in local if _get_merge_key(sample) not in existing_keys]


def normalize_labels(
    samples: Sequence[EnrollmentSample], labels: Sequence[str]
) -> list[EnrollmentSample]:
    """Give `samples` their label's first spelling in `labels`. Drop those that have none."""
    spellings = {casefold_label(label): label for label in reversed(labels)}
    return [
        replace(sample, label=spellings[casefold_label(sample.label)])
        for sample in samples
        if casefold_label(sample.label) in spellings
    ]


def find_label_conflict(samples: Sequence[EnrollmentSample]) -> tuple[str, str] | None:
    """Return two labels whose `samples` share a recording, if there are any."""
    labels_by_hash: dict[bytes, str] = {}
    for sample in samples:
        if (label := labels_by_hash.setdefault(sample.content_hash, sample.label)) != sample.label:
            return label, sample.label
    return None


def _get_merge_key(sample: EnrollmentSample) -> tuple[str, bytes]:
    """Key by label and recording: all samples of a recording are added or removed together."""
    return casefold_label(sample.label), sample.content_hash
