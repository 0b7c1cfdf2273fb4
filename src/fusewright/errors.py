"""The errors that a user can cause. Each message names the file, node or input, and the remedy."""


class Error(Exception):
    """Base of every error that a model, an input or an option can cause."""


class ModelError(Error):
    """The model cannot be read, or contradicts itself."""


class UnsupportedError(Error):
    """The model is valid, but needs something that Fusewright does not implement."""


class InputError(Error):
    """The inputs or options do not suit the model."""
