"""Models that Paddle, TensorFlow and LiteRT saved, checked against those frameworks' own outputs."""
