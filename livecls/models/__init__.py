"""Model architectures. The neural networks use torch, which CPU inference never imports."""
