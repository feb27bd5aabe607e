"""The table of formats. To add one, give it a folder with a `Trace` class and a row here."""

from collections.abc import Iterator
from pathlib import Path

from traceprism.formats.chrome.trace import ChromeTrace
from traceprism.formats.nsight.trace import NsightTrace
from traceprism.formats.otf2.trace import Otf2Trace
from traceprism.formats.paraver.trace import ParaverTrace
from traceprism.formats.protocol import Trace, Writer
from traceprism.formats.slices.trace import SliceTrace
from traceprism.formats.unreadable import refuse_other_formats
from traceprism.support.compression import CODECS, codec_of, open_text
from traceprism.support.errors import InputError
lazy from traceprism.formats.chrome.writer import write_chrome
lazy from traceprism.formats.otf2.writer import write_archive
lazy from traceprism.formats.paraver.export import write_paraver
lazy from traceprism.formats.slices.writer import write_slices
lazy from traceprism.model.vocabulary import Vocabulary
lazy from traceprism.store.store import Store
lazy from traceprism.store.stream import Stream

# The first that recognises an input reads it. The last takes any file, and says what is wrong with it.
READERS: tuple[type[Trace], ...] = (Otf2Trace, ChromeTrace, NsightTrace, ParaverTrace)

# By the output's suffix. The lambdas put off the imports until a writer is used.
WRITERS: dict[str, Writer] = {
    suffix: Writer("prv", ratio, lambda stream, path, store: write_paraver(stream, path, store, vocabulary_of(store)))
    for suffix, ratio in [(".prv", 1), *((f".prv{codec.suffix}", codec.ratio) for codec in CODECS)]
} | {
    ".otf2": Writer(
        "otf2",
        Otf2Trace.text_ratio,
        lambda stream, path, store: write_archive(stream, path, store, vocabulary_of(store)),
    ),
    ".json": Writer("json", 0.5, lambda stream, path, store: _write_json(stream, path, store)),
}

_HEAD = 4096  # bytes that formats are recognised by
_BUNDLES = {"zip": (0, b"PK\x03\x04"), "tar": (257, b"ustar")}  # the offset and bytes of their marks


def _write_json(stream: Stream, path: Path | None, store: Store) -> int:
    """A run that was read from slices is written in its own terms."""
    from_slices = issubclass(reader_of(store.manifest.format), SliceTrace)
    return write_slices(stream, path, store) if from_slices else write_chrome(stream, path)


def open_trace(path: Path) -> Trace:
    """The trace that `path` is or holds. Anything else is refused here, before any folder is made."""
    if not (trace := recognise(path)):
        problem = "holds no trace" if path.is_dir() else "not a regular file"
        raise InputError(f"{path}: {problem}; give {', or '.join(reader.title for reader in READERS)}")
    trace.check()
    return type(trace)(trace.path.absolute())


def recognise(path: Path) -> Trace | None:
    """The trace that `path` seems to be or to hold, unchecked."""
    try:
        head = _head(path) if path.is_file() else b""
        for kind, (offset, mark) in _BUNDLES.items():
            if head.startswith(mark, offset):
                raise InputError(f"{path}: is a {kind} archive; unpack it, and give the trace inside")
        refuse_other_formats([path] * path.is_file(), head)
        trace = next(filter(None, (reader.recognise(path, head) for reader in READERS)), None)
        if not trace and path.is_dir():
            refuse_other_formats(sorted(path.iterdir()))
        return trace
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _head(path: Path) -> bytes:
    with open_text(path, codec_of(path), forgiving=True) as stream:
        return stream.read(_HEAD)


def trace_named(path: Path) -> Trace:
    """The trace that a path promises by its name, though a job may be yet to write it."""
    for reader in READERS:
        if reader.takes_folders if path.is_dir() else reader.is_named(path.name):
            return reader(path)
    return READERS[-1](path)


def name_of(path: Path) -> str:
    """What to call the run in a file or folder."""
    return path.name if path.is_dir() else trace_named(path).name


def discover(folder: Path, names: list[str]) -> Iterator[Trace]:
    """The traces among the files `names` of `folder`."""
    for reader in READERS:
        yield from reader.discover(folder, names)


def reader_of(format_name: str) -> type[Trace]:
    """The row of the format that a store was read from."""
    return next(reader for reader in READERS if reader.format == format_name)


def vocabulary_of(store: Store) -> Vocabulary:
    """What the store's records mean, by the format that wrote it."""
    return reader_of(store.manifest.format).vocabulary(store)


def writer_for(path: Path) -> Writer:
    for suffix, writer in WRITERS.items():
        if path.name.lower().endswith(suffix):
            return writer
    raise InputError(f"{path}: the output's name must end in one of {', '.join(WRITERS)}")
