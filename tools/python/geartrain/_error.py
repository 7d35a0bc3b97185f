"""The package's one exception."""


class Error(Exception):
    """A model could not be loaded or run. The message names what is at fault."""

    __module__ = "geartrain"
