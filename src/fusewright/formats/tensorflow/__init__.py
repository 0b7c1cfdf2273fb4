"""TensorFlow's frozen graphs and SavedModels, and the meaning of its operators."""
