"""Audio sources: microphones, files, pipes, URLs and the demo."""
