"""The error a user can fix."""


class InputError(Exception):
    """Bad input or usage. The message names the file, the place and the cause; the command exits with 2."""
