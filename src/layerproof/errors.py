"""The exceptions that layerproof raises. Each message names the cause and the remedy."""


class LayerproofError(Exception):
    """Bad input of any kind. The command line shows the message and exits with status 2."""


class DataError(LayerproofError):
    """Data that cannot be read, or that does not suit the model."""


class ModelError(LayerproofError):
    """A model that cannot be loaded, run or tapped."""


class QueryError(LayerproofError):
    """A query that cannot be read, that does not suit its network, or that cannot be decided."""


class StoreError(LayerproofError):
    """A file of ours that cannot be written or read, or that belongs to another model."""


class CertificationError(LayerproofError):
    """The calibration data cannot support the promise that was asked for."""


def describe(error: BaseException) -> str:
    """One line about an exception from a library or from the user's own code."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
