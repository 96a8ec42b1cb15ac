"""Audio input: sources, decoding, sample conversion, resampling and buffers."""
