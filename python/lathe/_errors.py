"""The exceptions."""


class Error(Exception):
    """Something that lathe could not do. The message gives the cause and the remedy."""

    __module__ = "lathe"


class InputError(Error, ValueError):
    """A bad value or file, or more tokens than the context holds."""

    __module__ = "lathe"
