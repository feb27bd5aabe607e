"""Checking a result against its declaration."""

import warnings
from functools import cache

from pydantic import TypeAdapter


def check(result, declaration):
    """Raises if a field is missing, extra or of another type, at any depth."""
    _adapter(declaration).validate_python(result, strict=True, extra="forbid")


@cache
def _adapter(declaration):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that it does not enforce ReadOnly
        return TypeAdapter(declaration)
