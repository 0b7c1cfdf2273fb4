"""Checking results: inputs to try, the answers that ONNX Runtime gives, and the distance from them."""
