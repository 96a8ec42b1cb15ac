"""Truncated content hashes, which identify a clip regardless of its name and store no audio."""

import hashlib

import numpy as np
from numpy.typing import NDArray

CONTENT_HASH_BYTES = 8


class ContentHasher:
    """The first CONTENT_HASH_BYTES bytes of the SHA-256 digest of a sequence of PCM blocks."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()

    def add_block(self, pcm: NDArray[np.int16]) -> None:
        """Append the samples of `pcm`."""
        self._digest.update(pcm.data)

    def get_hash(self) -> bytes:
        """Return the hash of all samples so far."""
        return self._digest.digest()[:CONTENT_HASH_BYTES]


def compute_content_hash(pcm: NDArray[np.int16]) -> bytes:
    """Return the `ContentHasher` hash of `pcm`."""
    hasher = ContentHasher()
    hasher.add_block(pcm)
    return hasher.get_hash()


def split_content_hashes(concatenated: bytes) -> set[bytes]:
    """Return the set of hashes in the byte string `concatenated`."""
    return {
        concatenated[offset : offset + CONTENT_HASH_BYTES]
        for offset in range(0, len(concatenated), CONTENT_HASH_BYTES)
    }
