"""The table of formats: what it recognises, and what a new row gets for nothing."""

import bz2
import gzip
import lzma
import shutil
import subprocess
import sys
from compression import zstd

import pytest

import traceprism
from traceprism import InputError, load_settings
from traceprism.formats import table
from traceprism.formats.paraver.trace import ParaverTrace
from traceprism.formats.protocol import Trace

PACKERS = {".gz": gzip, ".xz": lzma, ".zst": zstd, ".bz2": bz2}


@pytest.fixture
def plain(tmp_path):
    traceprism.synthesize(tmp_path / "t.prv", ranks=4, iterations=400)
    return tmp_path / "t.prv"


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_trace_is_read_with_its_companions_and_written_alike(plain, tmp_path, suffix):
    text, packer = plain.read_bytes(), PACKERS[suffix]
    plain.unlink()
    (packed := tmp_path / f"t.prv{suffix}").write_bytes(packer.compress(text[:9999]) + packer.compress(text[9999:]))
    traceprism.ingest(packed, tmp_path / "out", load_settings(None, ["ingest.shard_size=100kB"]))
    traceprism.export(tmp_path / "out", back := tmp_path / f"back.prv{suffix}")
    assert sorted(packer.decompress(back.read_bytes()).splitlines()) == sorted(text.splitlines())
    assert (tmp_path / "back.pcf").read_bytes() == (tmp_path / "t.pcf").read_bytes()
    assert table.name_of(packed) == "t"


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_stream_that_is_cut_off_is_refused_or_salvaged(plain, tmp_path, suffix):
    text, packer = plain.read_bytes(), PACKERS[suffix]
    half = len(text) // 2
    (packed := tmp_path / "packed").write_bytes(packer.compress(text[:half]) + packer.compress(text[half:])[:2000])
    with pytest.raises(InputError, match=r"packed:\d+: the \w+ stream is cut off; --salvage"):
        traceprism.info(packed)
    held = traceprism.info(packed, salvage=True)["trace"]
    assert "cut off" in held["salvaged"] and 0.45 < held["text_bytes"] / len(text) < 0.55


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_a_bundle_is_to_be_unpacked(plain, tmp_path_factory, kind):
    folder = tmp_path_factory.mktemp("bundle")
    with pytest.raises(InputError, match=f"is a {kind[-3:]} archive; unpack it"):
        traceprism.ingest(shutil.make_archive(folder / "run", kind, plain.parent), folder / "out")


def test_the_table_loads_no_parser():
    script = "import sys, traceprism.formats.table; print(*{'numba', 'pyarrow', 'dask'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


class FolderOfRanks(Trace):
    """Stands for a format with one file for each rank."""

    format, title, suffixes, cut_suffix, takes_folders = "prv", "ranks", (".rank",), ".json", True
    parser, vocabulary = ParaverTrace.parser, staticmethod(ParaverTrace.vocabulary)

    @classmethod
    def recognise(cls, path, head):
        return cls(path) if any(path.glob("*.rank")) else None

    @classmethod
    def discover(cls, folder, names):
        return [cls(folder)] * any(map(cls.is_named, names))

    def files(self):
        return sorted(self.path.glob("*.rank"))

    def check(self):
        pass

    def ingest(self, root, shard_size, *, salvage):
        ParaverTrace(self.files()[0]).ingest(root, shard_size, salvage=salvage)


def test_a_new_row_is_analysed_swept_and_submitted(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "READERS", (FolderOfRanks, *table.READERS))
    (run := tmp_path / "traces/job").mkdir(parents=True)
    for rank in "01":
        shutil.copy(plain, run / f"{rank}.rank")
    (row,) = traceprism.sweep(run.parent, tmp_path / "out", load_settings(None, ["sweep.settle=0"]))["runs"]
    assert (row["program"], row["bytes"], row["iterations"]) == ("job", 2 * plain.stat().st_size, 400)
    assert [path.name for path in (tmp_path / "out" / row["folder"] / "trimmed").iterdir()] == ["region-1.json"]
    assert "--job-name=traceprism-job" in traceprism.submit(run, tmp_path / "sent", dry_run=True)["script"]
