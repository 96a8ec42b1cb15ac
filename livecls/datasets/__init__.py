"""Dataset layouts, splits and the cache of decoded audio."""
