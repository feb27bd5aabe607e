"""The error a user can fix."""

SALVAGE_HINT = "; --salvage reads the rest and marks the results as partial"


class InputError(Exception):
    """Bad input or usage. The message names the file, the place and the cause; the command exits with 2."""
