"""On-disk cache of decoded audio, memory-mapped as int16 PCM."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import numpy as np

from livecls.audio.dc_offset import remove_dc_offset_blocks
from livecls.audio.decode import Decoder
from livecls.audio.hashing import CONTENT_HASH_BYTES, ContentHasher
from livecls.audio.samples import RATE_HZ, Samples, convert_to_pcm, get_pcm_divisor
from livecls.audio.segmentation import find_spans, find_word_span
from livecls.datasets.corpus import Clip
from livecls.errors import AudioError
from livecls.files import replace_atomically
from livecls.progress import track_progress
from livecls.text import print_error

_MAX_WORD_SEARCH_SAMPLES, _MAX_UTTERANCE_SAMPLES = 10 * RATE_HZ, 40 * RATE_HZ
_BYTES_PER_SAMPLE = 2
# Increment when a decoder change alters the samples of any file. It is not part of the digest,
# which also names the checkpoint of an interrupted run.
_CACHE_VERSION = 3


def compute_files_digest(paths: Sequence[Path]) -> str:
    """Return a cache key derived from the path, size and modification time of each file."""
    digest = hashlib.sha256()
    for path in paths:
        stat = path.stat() if os.access(path, os.R_OK) else None
        metadata = f"{stat.st_size}{stat.st_mtime_ns}" if stat else ""
        digest.update(f"{path.absolute()}{metadata}".encode(errors="replace"))
    return digest.hexdigest()[:12]


def load_clips(
    paths: Sequence[Path], labels: Sequence[str | None], cache_stem: Path, *, title: str
) -> list[Clip | None]:
    """Return one clip per path, decoding the files into `cache_stem`.{pcm,npy} on a cache miss.

    The item is None for a file that has no label or cannot be decoded. Labeled files that cannot
    be decoded are reported on stderr. `title` names the dataset in the progress bar.
    """
    pcm_path = cache_stem.with_suffix(f".v{_CACHE_VERSION}.pcm")
    index_path = pcm_path.with_suffix(".npy")
    if not (index_path.exists() and pcm_path.exists()):
        _build_cache(paths, pcm_path, index_path, title=f"Decoding {title}")
    is_empty = not pcm_path.stat().st_size
    pcm = np.zeros(0, np.int16) if is_empty else np.asarray(np.memmap(pcm_path, np.int16, "r"))
    clips = []
    for path, label, row in zip(paths, labels, np.load(index_path).tolist(), strict=True):
        offset, length, start, end, utterance_start, utterance_end, hash_value = row
        if label and not length:
            cause = "contains no decodable audio" if path.exists() else "does not exist"
            print_error(f"Skipped {path}, which {cause}.")
        content_hash = hash_value.to_bytes(CONTENT_HASH_BYTES, signed=True)
        clip_pcm = pcm[offset : offset + length]
        span = (utterance_start, utterance_end) if utterance_end else None
        clip = Clip(label or "", clip_pcm, start, end, content_hash, utterance_span=span)
        clips.append(clip if label and length else None)
    return clips


def _build_cache(paths: Sequence[Path], pcm_path: Path, index_path: Path, *, title: str) -> None:
    """Write the concatenated PCM and an int64 index of (offset, length, *spans, hash) rows."""
    pcm_path.parent.mkdir(parents=True, exist_ok=True)
    index_rows = []
    with replace_atomically(pcm_path) as pcm_file:
        for path in track_progress(paths, title):
            offset = pcm_file.tell() // _BYTES_PER_SAMPLE
            try:
                spans, content_hash = _append_pcm(path, pcm_file)
                length = pcm_file.tell() // _BYTES_PER_SAMPLE - offset
                hash_value = int.from_bytes(content_hash, signed=True)
                index_rows.append((offset, length, *spans, hash_value))
            except AudioError:
                index_rows.append((offset, 0, 0, 0, 0, 0, 0))
    # The index is written last, so its existence implies that the PCM file is complete.
    with replace_atomically(index_path) as index_file:
        np.save(index_file, np.array(index_rows, np.int64))


def _append_pcm(path: Path, pcm_file: BinaryIO, divisor: float = 1.0) -> tuple[list[int], bytes]:
    """Append `path` as int16, block by block. Return its spans and its hash.

    The spans are the start and end of its word, then those of its utterance, in samples.
    Float audio above full scale is written again with a `divisor` that prevents clipping.
    """
    leading_samples, byte_offset, required_divisor = np.zeros(0, np.float32), pcm_file.tell(), 1.0
    hasher = ContentHasher()

    def hash_block(samples: Samples) -> Samples:
        hasher.add_block(convert_to_pcm(samples))
        return samples

    with closing(Decoder(path)) as decoder:
        for samples in remove_dc_offset_blocks(map(hash_block, decoder.read_resampled(RATE_HZ))):
            required_divisor = max(required_divisor, get_pcm_divisor(samples))
            pcm_file.write(convert_to_pcm(samples / divisor).tobytes())
            if remaining_count := _MAX_UTTERANCE_SAMPLES - len(leading_samples):
                leading_samples = np.concatenate((leading_samples, samples[:remaining_count]))
    if required_divisor > divisor:
        pcm_file.seek(byte_offset)
        return _append_pcm(path, pcm_file, required_divisor)
    word = find_word_span(leading_samples[:_MAX_WORD_SEARCH_SAMPLES], rate_hz=RATE_HZ)
    is_complete = len(leading_samples) < _MAX_UTTERANCE_SAMPLES
    spans = find_spans(leading_samples, rate_hz=RATE_HZ) if is_complete else []
    utterance = (spans[0].start, spans[-1].end) if spans else (0, 0)
    return [word.start, word.end, *utterance], hasher.get_hash()
