"""Enrollment samples and their serialization. Only embeddings are stored, never audio."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from livecls.arrays import Array, Arrays
from livecls.models.templates import Frames

_IndexEntry = tuple[str, int, bytes, float]  # label, frame count, content_hash, duration_s


@dataclass(frozen=True, eq=False)
class EnrollmentSample:
    """A positive sample or a hard negative for `label`. `frames` is (frames, embedding_size)."""

    label: str
    frames: Frames
    content_hash: bytes  # Hash of the source recording, shared by all of its samples.
    duration_s: float


def round_to_storage_precision(frames: Frames) -> Frames:
    """Round `frames` to float16, so that batch and incremental enrollment give the same model."""
    return frames.astype(np.float16).astype(np.float32)


def pack_samples(prefix: str, samples: Sequence[EnrollmentSample]) -> dict[str, Array]:
    """Serialize `samples` as the arrays `prefix`.index (JSON) and `prefix`.frames (float16)."""
    index = [
        (sample.label, len(sample.frames), sample.content_hash, sample.duration_s)
        for sample in samples
    ]
    frames = np.concatenate([sample.frames for sample in samples] or [np.zeros((0, 0), np.float32)])
    return {
        f"{prefix}.index": np.frombuffer(msgspec.json.encode(index), np.uint8),
        f"{prefix}.frames": frames.astype(np.float16),
    }


def unpack_samples(prefix: str, arrays: Arrays) -> list[EnrollmentSample]:
    """Invert `pack_samples`. Return an empty list if `arrays` has no entry for `prefix`."""
    if f"{prefix}.index" not in arrays:
        return []
    index = msgspec.json.decode(arrays[f"{prefix}.index"].tobytes(), type=list[_IndexEntry])
    frames = arrays[f"{prefix}.frames"].astype(np.float32)
    samples, offset = [], 0
    for label, frame_count, content_hash, duration_s in index:
        sample_frames = frames[offset : offset + frame_count]
        samples.append(EnrollmentSample(label, sample_frames, content_hash, duration_s))
        offset += frame_count
    return samples
