"""The GPU inference backend, for TensorRT 10.3 (JetPack 6) through 11."""
