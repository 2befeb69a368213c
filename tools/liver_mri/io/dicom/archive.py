"""The files of an export, on disk or inside zip archives. A member is read into memory, and never extracted."""

import functools
import io
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from liver_mri.io.limits import MAX_FILES, check_count
from liver_mri_core.errors import InputError

MAX_MEMBER_BYTES = 2**31
MAX_NESTING_DEPTH = 3
MAX_EXPANSION_RATIO = 100  # DICOM images compress by a factor of 2 to 5
MIN_EXPANSION_LIMIT_BYTES = 2**30  # below this total, any ratio is accepted
# zipfile does not bound the output of the other methods by the declared size.
SUPPORTED_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
ENCRYPTION_FLAG = 0x1
UNSUPPORTED_ARCHIVE_SUFFIXES = (".7z", ".rar", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".iso")
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, NotImplementedError)


class ArchiveMember(NamedTuple):
    """An entry of a zip archive, whose names need not be unique."""

    entry_index: int
    name: str


@dataclass(frozen=True, slots=True)
class ExportFile:
    """The file `path`, or a member of that archive. `members` has one entry for each level of nesting."""

    path: Path
    members: tuple[ArchiveMember, ...] = ()

    def __str__(self) -> str:
        return "/".join([str(self.path), *(member.name for member in self.members)])

    @property
    def display_path(self) -> PurePosixPath:
        """The path with each archive as a directory. Member names are untrusted, so it cannot be opened."""
        return PurePosixPath("/".join([self.path.as_posix(), *(member.name for member in self.members)]))

    @property
    def is_zip(self) -> bool:
        """Whether the name is that of a zip archive, and not of the metadata that macOS stores for one."""
        name = self.members[-1].name.rpartition("/")[2] if self.members else self.path.name
        return name.lower().endswith(".zip") and not name.startswith("._")

    def open(self) -> BinaryIO:
        """Return a seekable stream. A member's checksum is verified."""
        if not self.members:
            return self.path.open("rb")
        archive = _open_archive(ExportFile(self.path, self.members[:-1]))
        entry = archive.filelist[self.members[-1].entry_index]
        with archive.open(entry) as stream:
            return io.BytesIO(stream.read(entry.file_size))


def _open_archive(file: ExportFile) -> zipfile.ZipFile:
    status = file.path.stat()
    return _open_archive_version(file, status.st_ino, status.st_size, status.st_mtime_ns)


@functools.lru_cache(2 * MAX_NESTING_DEPTH)  # one thread may read a volume while another scans
def _open_archive_version(file: ExportFile, *version: int) -> zipfile.ZipFile:
    """Keep the archive open, so that its directory is parsed only once. `version` is part of the cache key."""
    return zipfile.ZipFile(file.open() if file.members else file.path)


def list_archive_members(archive_file: ExportFile) -> list[ExportFile]:
    """Return the files in a zip archive and in the archives that it contains.

    Raises:
        InputError: An archive is corrupt or encrypted, or exceeds a limit.
    """
    max_total_bytes = max(MAX_EXPANSION_RATIO * archive_file.path.stat().st_size, MIN_EXPANSION_LIMIT_BYTES)
    total_bytes = 0
    files = []
    for entry_count, (file, size_bytes) in enumerate(_iter_entries(archive_file), 1):
        total_bytes += size_bytes
        check_count(file, size_bytes, "bytes", MAX_MEMBER_BYTES)
        check_count(archive_file, total_bytes, "uncompressed bytes", max_total_bytes)
        check_count(archive_file, entry_count, "entries", MAX_FILES)
        if size_bytes and not file.is_zip:
            files.append(file)
    return files


def _iter_entries(archive_file: ExportFile) -> Iterator[tuple[ExportFile, int]]:
    """Yield each entry and its size. A nested archive is yielded before it is opened, so that it can be rejected."""
    if len(archive_file.members) >= MAX_NESTING_DEPTH:
        raise InputError(f"{archive_file}: archives are nested deeper than the limit of {MAX_NESTING_DEPTH}")
    try:
        entries = _open_archive(archive_file).filelist
    except ARCHIVE_ERRORS as error:
        raise InputError(f"{archive_file}: is a truncated or corrupt zip archive") from error
    for index, entry in enumerate(entries):
        if entry.flag_bits & ENCRYPTION_FLAG:
            raise InputError(f"{archive_file}: is encrypted; extract it first")
        if entry.compress_type not in SUPPORTED_COMPRESSION_METHODS:
            raise InputError(f"{archive_file}: uses compression method {entry.compress_type}; extract it first")
        file = ExportFile(archive_file.path, (*archive_file.members, ArchiveMember(index, entry.filename)))
        yield file, entry.file_size
        if file.is_zip:
            yield from _iter_entries(file)
