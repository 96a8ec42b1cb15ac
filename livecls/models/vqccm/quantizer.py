"""The vector quantizer that follows layer 1 (the paper's equation 7)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_GRID_SIZE = 128  # Cells per axis.
_GRID_LIMIT = 4.0  # The grid covers [-_GRID_LIMIT, _GRID_LIMIT] on each axis.
_COMMITMENT_WEIGHT = 0.25  # Per value. Equation 10's β is this divided by the codeword length.
_KMEANS_ITERATION_COUNT = 8
_CLUSTER_SIZE_DECAY, _MIN_CLUSTER_SIZE = 0.95, 0.1


class Quantizer(nn.Module):
    """Replaces each `codeword_length` values along the last axis with the nearest codeword.

    In training mode, gradients pass straight through, and `loss` holds the loss of the last call.
    """

    codebook: Tensor  # (codewords, codeword_length)
    started: Tensor  # Whether the codebook has been initialized from data.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("started", torch.tensor(False))
        self.loss = torch.tensor(0.0)

    def assign_codes(self, values: Tensor) -> Tensor:
        """Return the codeword index of each vector in `values`."""
        return self._find_nearest_codes(values.detach().reshape(-1, self.codebook.shape[1]))

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return self._look_up_codewords(values)
        vectors = values.reshape(-1, self.codebook.shape[1])
        if not self.started:
            self._initialize_codebook(vectors.detach())
        codes = self.assign_codes(values).flatten()
        quantized = functional.embedding(codes, self.codebook.detach())
        self.loss = self._fit_codebook(vectors, codes)
        return values + (quantized.view_as(values).to(values.dtype) - values).detach()

    def _fit_codebook(self, vectors: Tensor, codes: Tensor) -> Tensor:
        """Return the loss for `vectors` and their nearest `codes`. It may update the codebook."""
        raise NotImplementedError

    def _look_up_codewords(self, values: Tensor) -> Tensor:
        return functional.embedding(self.assign_codes(values), self.codebook).view_as(values)

    def _find_nearest_codes(self, vectors: Tensor) -> Tensor:
        codebook = self.codebook.detach()
        with torch.autocast(vectors.device.type, enabled=False):
            squared_norms = (codebook * codebook).sum(1)
            return (squared_norms - 2 * vectors.to(codebook.dtype) @ codebook.T).argmin(1)

    @torch.no_grad()
    def _initialize_codebook(self, vectors: Tensor) -> None:
        unique_vectors = vectors.float().cpu().unique(dim=0)
        indices = torch.randint(len(unique_vectors), (len(self.codebook),))
        self.codebook.copy_(unique_vectors[indices])
        self.codebook.add_(0.01 * torch.randn_like(self.codebook))
        self.started.fill_(True)


class KMeansQuantizer(Quantizer):
    """Fits its codebook by online k-means, which minimizes equation 10's codebook term.

    Each codeword is a moving average of its vectors, and an unused one restarts at a random vector.
    The codebook is a buffer, so DistributedDataParallel copies that of rank 0 to every rank.
    """

    cluster_sizes: Tensor  # The exponentially decayed count of each codeword's vectors.

    def __init__(self, codebook_size: int, *, codeword_length: int) -> None:
        super().__init__()
        self.register_buffer("codebook", torch.randn(codebook_size, codeword_length))
        self.register_buffer("cluster_sizes", torch.ones(codebook_size))

    def _fit_codebook(self, vectors: Tensor, codes: Tensor) -> Tensor:
        vectors = vectors.to(self.codebook.dtype)
        commitment_loss = functional.mse_loss(vectors, self.codebook[codes])
        self._update_centroids(vectors.detach(), codes, decay=_CLUSTER_SIZE_DECAY)
        self._restart_dead_codes(vectors.detach())
        return _COMMITMENT_WEIGHT * commitment_loss

    def _initialize_codebook(self, vectors: Tensor) -> None:
        super()._initialize_codebook(vectors)
        vectors = vectors.to(self.codebook.dtype)
        for _ in range(_KMEANS_ITERATION_COUNT):
            self._update_centroids(vectors, self._find_nearest_codes(vectors), decay=0)

    def _update_centroids(self, vectors: Tensor, codes: Tensor, *, decay: float) -> None:
        """Move each codeword to the mean of `vectors` and its earlier ones, weighted by `decay`."""
        self.cluster_sizes.mul_(decay).index_add_(0, codes, vectors.new_ones(len(codes)))
        offsets = (vectors - self.codebook[codes]) / self.cluster_sizes[codes, None]
        self.codebook.index_add_(0, codes, offsets)

    def _restart_dead_codes(self, vectors: Tensor) -> None:
        is_dead = self.cluster_sizes < _MIN_CLUSTER_SIZE
        indices = torch.randint(len(vectors), is_dead.shape, device=vectors.device)
        self.codebook.copy_(torch.where(is_dead[:, None], vectors[indices], self.codebook))
        self.cluster_sizes.masked_fill_(is_dead, 1)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Default `cluster_sizes`, which the files of card version 1 do not have."""
        state_dict.setdefault(f"{prefix}cluster_sizes", torch.ones(len(self.codebook)))
        super()._load_from_state_dict(state_dict, prefix, *args)


class PairQuantizer(Quantizer):
    """Quantizes each pair of adjacent channels of (..., time, channels).

    A pair maps to a cell of a 2-D grid, and takes the codeword nearest to the cell's center. This
    needs one table lookup, whereas a codebook search would cost as much as a layer.
    """

    centres: Tensor  # Cell centers, (_GRID_SIZE ** 2, 2).
    pairing: Tensor  # Maps each pair's (row, column) to its flat cell index, as a matrix product.
    # A subsample of the pairs fits this small codebook as well as all of them do.
    _loss_stride = 31

    def __init__(self, codebook_size: int, *, channels: int) -> None:
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codebook_size, 2))
        axis = torch.linspace(-_GRID_LIMIT, _GRID_LIMIT, _GRID_SIZE)
        self.register_buffer("centres", torch.cartesian_prod(axis, axis), persistent=False)
        pairing = torch.block_diag(*[torch.tensor([[_GRID_SIZE], [1.0]])] * (channels // 2))
        self.register_buffer("pairing", pairing, persistent=False)

    def assign_codes(self, values: Tensor) -> Tensor:
        return self._find_nearest_codes(self.centres)[self._compute_cell_indices(values)]

    def _fit_codebook(self, vectors: Tensor, codes: Tensor) -> Tensor:
        loss_vectors = vectors[:: self._loss_stride]
        codewords = self.codebook[codes[:: self._loss_stride]]
        codebook_loss = functional.mse_loss(codewords, loss_vectors.detach())
        commitment_loss = functional.mse_loss(loss_vectors, codewords.detach())
        return codebook_loss + _COMMITMENT_WEIGHT * commitment_loss

    def _look_up_codewords(self, values: Tensor) -> Tensor:
        # The table is constant-folded in the exported graph.
        table = self.codebook.index_select(0, self._find_nearest_codes(self.centres))
        quantized = functional.embedding(self._compute_cell_indices(values), table)
        return quantized.reshape(*values.shape[:-2], -1, len(self.pairing))

    def _compute_cell_indices(self, values: Tensor) -> Tensor:
        max_index = _GRID_SIZE - 1
        coordinates = values.detach() * (max_index / (2 * _GRID_LIMIT)) + max_index / 2
        return (coordinates.round().clamp(0, max_index) @ self.pairing).long()
