"""Keywords that are typed as text: pronunciation, decoding and thresholds."""
