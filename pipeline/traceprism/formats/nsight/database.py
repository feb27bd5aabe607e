"""An export, opened read-only. It also holds the environment and the list of processes, which are never read."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from traceprism.formats.unreadable import other_database
from traceprism.support.errors import InputError

THREAD_BITS = 24  # a `globalTid` has the thread in its low bits, and the process in as many above them
ID_MASK = (1 << THREAD_BITS) - 1
_THREAD_NAMED = 39  # the NVTX event by which early versions gave a rank


@dataclass(frozen=True)
class Database:
    uri: str
    connection: sqlite3.Connection
    tables: set[str]  # one with no rows is absent

    def rows(self, table: str, query: str, values: Sequence[int] = ()) -> list[tuple]:
        return self.connection.execute(query, values).fetchall() if table in self.tables else []

    def columns(self, table: str) -> set[str]:
        return {row[1] for row in self.rows(table, f"PRAGMA table_info({table})")}

    def _number(self, table: str, column: str) -> int:
        found = self.rows(table, f"SELECT {column} FROM {table} LIMIT 1") if column in self.columns(table) else []
        return found[0][0] if found and type(found[0][0]) is int and 0 <= found[0][0] < 2**62 else 0

    def session(self) -> tuple[int, int]:
        """When recording began and ended, in nanoseconds since 1970. Events count from that begin."""
        begin = self._number("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")
        return begin, begin + self._number("ANALYSIS_DETAILS", "duration")

    def host(self) -> str:
        found = self.rows("TARGET_INFO_SYSTEM_ENV", "SELECT value FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'Hostname'")
        return str(found[0][0]) if found else ""

    def ranks(self) -> dict[int, int]:
        """The MPI rank of each process that has one."""
        found = self.rows("MPI_RANKS", "SELECT globalTid, rank FROM MPI_RANKS")
        if not found and {"text", "eventType"} <= self.columns("NVTX_EVENTS"):
            query = f"SELECT globalTid, text FROM NVTX_EVENTS WHERE eventType = {_THREAD_NAMED}"
            names = (
                (thread, re.fullmatch(r"MPI Rank ([0-9]{1,9})", str(text)))
                for thread, text in self.rows("NVTX_EVENTS", query)
            )
            found = [(thread, int(name[1])) for thread, name in names if name]
        numbers = [(thread, rank) for thread, rank in found if type(thread) is type(rank) is int and rank >= 0]
        return {thread >> THREAD_BITS & ID_MASK: rank for thread, rank in numbers}

    def string(self, number: int) -> str:
        found = self.rows("StringIds", "SELECT value FROM StringIds WHERE id = ?", [number])
        return str(found[0][0]) if found else ""


@contextmanager
def opened(file: Path, shown: Path) -> Iterator[Database]:
    """The plain file `file`, which messages call `shown`. Nothing is written to it or beside it."""
    uri = f"{file.absolute().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            tables = {
                str(name) for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            }
            if "StringIds" not in tables:
                raise InputError(f"{shown}: is {other_database(tables)}")
            yield Database(uri, connection, tables)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise damaged(shown, error) from None


def damaged(file: Path, error: Exception) -> InputError:
    return InputError(f"{file}: cannot be read ({error}); run `nsys export --type sqlite` again")
