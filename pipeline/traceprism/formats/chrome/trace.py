"""The row of Chrome's trace event format, which PyTorch's profiler writes, in the table of formats."""

import re
from pathlib import Path
from typing import Self

from traceprism.formats.chrome.header import read_facts
from traceprism.formats.slices.trace import SliceTrace, head_of
lazy from traceprism.formats.chrome.ingest import write_store

_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_TRACE_MEMBERS = re.compile(rb'"(traceEvents|deviceProperties|distributedInfo|baseTimeNanoseconds|ph)"\s*:')
_HEADER = 256 << 10  # bytes in which a file's rank is looked for


class ChromeTrace(SliceTrace):
    """JSON, compressed or not."""

    format = "chrome"
    parser = "traceprism.formats.chrome.ingest"
    title = "PyTorch's .json file or a folder of them"
    suffixes = (".pt.trace.json", ".json")
    text_ratio = 0.4

    @classmethod
    def starts_like(cls, head: bytes) -> bool:
        return bool(_JSON.match(head) and _TRACE_MEMBERS.search(head))

    @classmethod
    def are_one_run(cls, files: list[Path]) -> bool:
        heads = (head_of(file, _HEADER) for file in files)
        ranks = [read_facts(head, 0, len(head)).get("rank") for head in heads]
        return None not in ranks and len(set(ranks)) == len(ranks)

    @classmethod
    def recognise(cls, path: Path, head: bytes) -> Self | None:
        found = cls(path).files() if path.is_dir() else _JSON.match(head)
        return cls(path) if found else None

    def check(self) -> None:
        """Events may start anywhere in a file, so only reading it shows whether it has any."""

    def ingest(self, root: Path, shard_size: int | None, *, salvage: bool) -> None:
        write_store(self.path, self.files(), root, shard_size, salvage=salvage)
