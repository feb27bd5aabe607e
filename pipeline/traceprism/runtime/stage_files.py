"""The files in a stage's folder: which are ours, whether they are all there, and how new ones take their place."""

import os
import re
import shutil
from itertools import count
from pathlib import Path

from traceprism.runtime.progress import log
from traceprism.support.files import checksum, files_in, holds, move_file, remove_files

KEPT = "kept"  # in the output folder: files that were in the way, and may hold a user's work

type Listing = dict[str, tuple[str, int]]  # by relative path: the checksum, and when the inode last changed

# Folders that were written with no listing. Tables and arrays that bear our names are ours. Someone may have edited
# a cut, which must not pass for a new one either.
_UNLISTED_DATA = re.compile(
    r".*/(\d[\d-]*(ends)?|last)\.parquet|(replay|structure)/(iterations|communication)\.parquet"
    r"|(metrics/)?signals\.zarr/(.*/)?(zarr\.json|c(/\d+)*)"
)
_UNLISTED_OUTPUT = re.compile(
    r"trimmed/region-\d+(\.(prv|pcf|row|otf2|def|clusters\.cfg|iterations\.cfg)|/\d+\.(evt|def))"
    r"|store/paraver/trace\.(pcf|row)|metrics/energy/.*\.parquet"
)


def damaged_files(folder: Path, listing: Listing) -> list[str]:
    """Those that are gone or changed. A file that nothing has touched is not read."""

    def is_intact(path: Path, expected: str, changed_ns: int) -> bool:
        try:
            return path.stat().st_ctime_ns == changed_ns or checksum(path) == expected
        except FileNotFoundError, NotADirectoryError, IsADirectoryError:
            return False

    return [name for name, entry in listing.items() if not is_intact(folder / name, *entry)]


def make_room(folder: Path, listing: Listing | None, new: dict[str, str]) -> None:
    """Delete our unchanged files. Of the others, move to KEPT those that are in the way of the `new` checksums."""
    if folder.is_symlink() or folder.is_file():  # what a link leads to stays as it is
        keep(folder.parent, folder.name)
        return
    new_folders = {str(parent) for name in new for parent in Path(name).parents}
    cleared = []
    for name in files_in(folder):
        if listing is None:
            place = f"{folder.name}/{name}"
            ours = bool(_UNLISTED_DATA.fullmatch(place)) and not (folder / name).is_symlink()
            outdated = bool(_UNLISTED_OUTPUT.fullmatch(place))
        else:
            outdated = name in listing
            ours = outdated and holds(folder, name, listing[name][0])
        if ours or holds(folder, name, new.get(name)):
            cleared.append(name)
        elif outdated or name in new_folders or any(str(part) in new for part in (name, *Path(name).parents)):
            keep(folder.parent, f"{folder.name}/{name}")
            cleared.append(name)
    remove_files(folder, cleared)


def move_in(unfinished: Path, folder: Path, new: dict[str, str]) -> Listing:
    """Move the files with these checksums in among whatever the user has in `folder`."""
    if folder.exists() and any(folder.iterdir()):
        for name in new:
            move_file(unfinished / name, folder / name)
        shutil.rmtree(unfinished)
    else:
        unfinished.replace(folder)
    return {name: (found, (folder / name).stat().st_ctime_ns) for name, found in new.items()}


def keep(root: Path, name: str, *, copy: bool = False) -> None:
    """Put `root/name` in the first numbered folder of KEPT that has no file of that name."""
    kept = next(path for number in count(1) if not os.path.lexists(path := root / KEPT / str(number) / name))
    kept.parent.mkdir(parents=True, exist_ok=True)
    if copy:
        shutil.copy2(root / name, kept)
    else:
        (root / name).rename(kept)
    log.warning("%s: may hold changes of yours, so it is kept as %s", root / name, kept)
