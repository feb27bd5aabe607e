"""GPU profilers' formats that are not read, and what to do with each."""

import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

from traceprism.support.compression import without_compression
from traceprism.support.errors import InputError

_NSYS = "a report that only Nsight Systems opens; run `nsys export --type sqlite {file}`, and give the .sqlite file"
_ROCPROF = "which traceprism does not read; record with `rocprofv3 --output-format otf2`, or with PyTorch's profiler"
_JAX = "a profile of JAX or TensorFlow (XPlane), which traceprism does not read; record with Nsight Systems"
_BY_SUFFIX = {
    (".nsys-rep", ".qdrep"): _NSYS,
    (".ncu-rep",): "an Nsight Compute report, which has no timeline; record with Nsight Systems",
    (".nvvp", ".nvprof"): "a profile of nvprof, which traceprism does not read; record with Nsight Systems",
    (".rocpd",): f"rocprofv3's rocpd database, {_ROCPROF}",
    (".rpd",): f"a database of ROCm's RPD tracer, {_ROCPROF}",
    (".xplane.pb",): _JAX,
    (".pftrace", ".perfetto-trace"): "a Perfetto trace; convert it with `traceconv json`, and give the .json file",
}
_BY_CONTENT = {
    b"NVIDIA Tegra Profiler Report": _NSYS,
    b'"rocprofiler-sdk-tool"': f"rocprofv3's JSON, {_ROCPROF}",
    b'"/device:': _JAX,
    b'"/host:CPU"': _JAX,
}


def refuse_other_formats(files: Iterable[Path], head: bytes = b"") -> None:
    """Raise InputError for the first file of such a format. `head` is the start of the only file."""
    for file in files:
        name = without_compression(file.name).lower()
        found = [what for suffixes, what in _BY_SUFFIX.items() if name.endswith(suffixes)]
        for what in found + [what for mark, what in _BY_CONTENT.items() if mark in head]:
            raise InputError(f"{file}: is {what.format(file=shlex.quote(str(file)))}")


def other_database(tables: Collection[str]) -> str:
    """What a SQLite file is, if it is not an export of Nsight Systems."""
    if any(table.startswith("rocpd_") for table in tables):
        return f"a rocpd database of rocprofv3 or RPD, {_ROCPROF}"
    if "StringTable" in tables:
        return _BY_SUFFIX[".nvvp", ".nvprof"]
    return "a SQLite database, but no export of Nsight Systems: it has no table StringIds"
