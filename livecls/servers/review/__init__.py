"""The web page of `livecls review`."""
