"""What a store holds, readable without loading any table."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from traceprism.model.vocabulary import EventType, Role, StateType
from traceprism.support.errors import InputError

FORMAT_VERSION = 1
FILE = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    format: str
    name: str  # the trace's file name
    text_bytes: int
    ranks: int
    threads: int
    begin_ns: int | None  # the span of the states, or else of the calls; None without either
    end_ns: int | None
    records: dict[str, int]
    message_bytes: int
    faults: dict[str, int]  # counts of what the reader found wrong and could work around, by kind
    event_types: list[EventType]
    state_types: list[StateType]
    parts: dict[str, list[Any]]  # per table, the fields of each Part
    salvaged: str | None = None  # where and how the trace is damaged, if only its readable part is here

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @property
    def counters(self) -> list[EventType]:
        return [event for event in self.event_types if event.column]


def read_manifest(store: Path) -> Manifest:
    try:
        fields = json.loads((store / FILE).read_text())
        if (found := fields.pop("format_version")) != FORMAT_VERSION:
            raise InputError(f"{store}: store format {found} needs a newer traceprism than this one")
        fields["event_types"] = [EventType(**event) for event in fields["event_types"]]
        fields["state_types"] = [StateType(**state) for state in fields["state_types"]]
        return _with_span(Manifest(**fields))
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{store.parent}: not a folder written by `traceprism ingest` or `analyze`") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{store / FILE}: cannot be read: {error}") from None


def _with_span(manifest: Manifest) -> Manifest:
    """A trace with calls but no states lasts as long as its events, from time 0 unless its clock starts far later."""
    has_calls = any(event.role in (Role.CALL, Role.NESTED_CALL) for event in manifest.event_types)
    if manifest.begin_ns is not None or not has_calls:
        return manifest
    _, _, begins, ends, *_ = zip(*manifest.parts["events"], strict=True)
    return replace(manifest, begin_ns=min(begins) if 2 * min(begins) > max(ends) else 0, end_ns=max(ends))
