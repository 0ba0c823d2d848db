"""Inference backends, which run the ONNX graph of a bundle."""
