"""The manual's reference of the JSON results, written from their declaration.

`python -m traceprism.model.results.reference docs/outputs.md` rewrites the part of that page between its two marks.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import NoneType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    ReadOnly,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from traceprism.model.results.studies import CompareStudy, ScalingStudy
from traceprism.model.results.summary import Summary

DOCUMENTS: dict[str, type] = {"summary.json": Summary, "scaling.json": ScalingStudy, "compare.json": CompareStudy}
_BEGIN = "<!-- Written from traceprism.model.results by its module `reference`. Edit the declaration. -->\n"
_END = "<!-- End of the written part. -->\n"
_JSON_NAMES = {int: "integer", float: "number", str: "text", bool: "boolean", NoneType: "null", object: "value"}


def with_reference(page: str) -> str:
    """`page`, with what lies between its marks brought up to date."""
    return page[: page.index(_BEGIN)] + _BEGIN + "\n" + reference() + "\n" + page[page.index(_END) :]


def reference() -> str:
    """A section for each document, with a table for each kind of object where it first occurs."""
    described: list[type] = []
    lines = []
    for name, document in DOCUMENTS.items():
        for declared in _objects_in(document, described):
            title = f"## {name}" if declared is document else f"### {declared.__name__}"
            lines += [title, "", " ".join((declared.__doc__ or "").split()), "", *_table(declared, described), ""]
    return "\n".join(lines)


def _objects_in(hint: Any, seen: list[type]) -> Iterator[type]:
    """The objects that a type holds, each before those within it, except any `seen` before."""
    hint = hint.__value__ if isinstance(hint, TypeAliasType) else hint
    if not is_typeddict(hint):
        for argument in get_args(hint):
            yield from _objects_in(argument, seen)
    elif hint not in seen:
        seen.append(hint)
        yield hint
        for field in get_type_hints(hint).values():
            yield from _objects_in(field, seen)


def _table(declared: Any, described: list[type]) -> Iterator[str]:
    """The fields of an object. Those that it inherits from one `described` already are not repeated."""
    fields = get_type_hints(declared, include_extras=True)
    for base in _ancestors(declared):
        if base in described and (inherited := fields.keys() & get_type_hints(base)):
            yield from (f"It has every field of {_type_name(base)}, and these.", "")
            fields = {name: hint for name, hint in fields.items() if name not in inherited}
    yield from ("| Field | Type | Meaning |", "|---|---|---|")
    for name, hint in fields.items():
        meaning = ""
        while get_origin(hint) in (Annotated, NotRequired, ReadOnly):
            hint, *notes = get_args(hint)
            meaning = notes[0] if notes else meaning
        presence = ", or absent" * (name in declared.__optional_keys__)
        yield f"| `{name}` | {_type_name(hint)}{presence} | {meaning} |"


def _ancestors(declared: Any) -> Iterator[type]:
    for base in filter(is_typeddict, declared.__orig_bases__):
        yield base
        yield from _ancestors(base)


def _type_name(hint: Any) -> str:
    """A type in JSON's terms. An object's name is a link to its table."""
    hint = hint.__value__ if isinstance(hint, TypeAliasType) else hint
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        return f"[{hint.__name__}](#{hint.__name__.lower()})"
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is Union:
        return " or ".join(map(_type_name, arguments))
    if origin in (list, dict):
        item = _type_name(arguments[-1])
        item = f"({item})" if get_origin(arguments[-1]) in (Union, dict) else item
        keys = "name" if origin is list or arguments[0] is str else _type_name(arguments[0])
        return f"list of {item}" if origin is list else f"{item} by {keys}"
    return _JSON_NAMES[hint]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_reference(path.read_text()))
