"""`livecls annotate`: label files, log rows and clips for a collection of recordings."""
