"""BCNN (braided CNN): four blocks, which the paper calls beads, over a mel spectrogram."""
