"""Exports a model as a standalone ONNX graph, for use without livecls."""
