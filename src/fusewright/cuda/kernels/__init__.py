"""The generators of Triton source. They only print text, and import neither Triton nor PyTorch."""
