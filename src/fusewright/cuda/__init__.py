"""The CUDA back end: regions become Triton kernels, which run on PyTorch's memory and streams."""
