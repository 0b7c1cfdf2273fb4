"""Running compiled programs. This package imports only NumPy and `llvmlite.binding`."""
