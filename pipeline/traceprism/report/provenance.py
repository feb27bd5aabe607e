"""What went in, and how to get the same result again."""

import json
import os
import shlex
from collections.abc import Iterable
from importlib.metadata import version

from traceprism.model.results.summary import SettingValues, Summary
from traceprism.report.parts import Block, Code, Table, Text, duration, words
from traceprism.settings.model import Settings


def reproduction(arguments: Iterable[str], settings: SettingValues) -> list[Block]:
    """The command with the settings that are not defaults, and then all of them. `settings` is as in a summary."""
    defaults, command, rows = Settings().model_dump(mode="json"), ["traceprism", *arguments], []
    for section, values in settings.items():
        for key, value in values.items() if section != "run" else ():  # where it ran changes no result
            changed = value != defaults[section][key]
            rows.append([f"{section}.{key}", "unset" if value is None else _toml(value), "changed" if changed else ""])
            command += ["--set", f"{section}.{key}={_toml(value)}"] if changed and value is not None else []
    rows.sort(key=lambda row: not row[2])
    shown = sum(bool(row[2]) for row in rows)
    title = "Settings that differ from the defaults" if shown else "All settings are at their defaults"
    table = Table(title, ["Setting", "Value", ""], rows, shown=shown)
    return [Code(f"With traceprism {version('traceprism')}", shell_line(command)), table]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def shell_line(words: Iterable[str]) -> str:
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    """A name that a page cannot show as it is, is spelled by its bytes."""
    if word.isprintable():
        return shlex.quote(word)
    plain = set(range(32, 127)) - set(b"'\\")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def partial_warning(name: str, damage: str) -> str:
    return f"Partial result. {name} is damaged, and only its readable part was analysed: {damage.rstrip('.')}."


def trace_input(summary: Summary) -> list[Block]:
    trace = summary["trace"]
    records = ", ".join(f"{count:,} {kind}" for kind, count in trace["records"].items())
    counters = f"Counters: {', '.join(trace['counters'])}." if trace["counters"] else "It has no hardware counters."
    blocks: list[Block] = [Text(f"The trace holds {records}. {counters}")]
    if trace["other_records"] and (events := trace["otf2_events"]):
        blocks.append(Text(f"No analysis reads {trace['other_records']:,} of the archive's {events:,} OTF2 events."))
    if trace["outdated"]:
        blocks.append(Text(f"{trace['outdated']}."))
    if trace["salvaged"]:
        blocks.append(Text(partial_warning(trace["name"], trace["salvaged"])))
    rows = [
        [words(name.removesuffix("_ns")), duration(count) if name.endswith("_ns") else f"{count:,}"]
        for name, count in trace["set_aside"].items()
        if count
    ]
    rows += [
        [f"Impossibly large readings of {name}", f"{readings['absurd']:,}"]
        for name, readings in summary["clustering"]["readings"].items()
        if readings["absurd"]
    ]
    if rows:
        blocks.append(Table("What was wrong with it", ["Fault", ">Amount"], rows, "The analysis worked around these."))
    elif not trace["salvaged"]:
        blocks.append(Text("No fault was found in it."))
    return blocks
