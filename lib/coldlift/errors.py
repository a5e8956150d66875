"""Exceptions for failures that a user can fix. Each message says what is wrong, where, and what to do."""


class ColdliftError(Exception):
    """The base class. The command line prints its message without a traceback."""


class ConfigError(ColdliftError):
    """The config file or an argument of a command is invalid."""


class DataError(ColdliftError):
    """An input cannot be read, or its contents are invalid."""


class StateError(ColdliftError):
    """The state of the warehouse does not allow the operation."""


class SetupError(ColdliftError):
    """Java, Spark, Delta or MLflow is missing or unreachable."""
