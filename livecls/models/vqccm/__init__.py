"""CosCovNN and VQCCM: cosine convolutions, a codebook and a memory."""
