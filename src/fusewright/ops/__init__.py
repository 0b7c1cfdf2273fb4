"""What each operator means: its type rule, its NumPy evaluation or decomposition, and its layout."""
