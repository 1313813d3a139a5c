"""Errors caused by user input, as opposed to bugs."""


class InputError(ValueError):
    """A file, option or setting is invalid. The message is one line that names the cause."""


class VersionError(InputError):
    """A model version is missing, damaged or of a format that this release cannot read."""
