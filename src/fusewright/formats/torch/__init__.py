"""PyTorch's modules and exported programs, by way of its own ONNX exporter."""
