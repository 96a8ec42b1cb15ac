"""The enrollment method of each task."""
