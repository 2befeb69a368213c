"""The series below a directory, and the volume that a cell of the case table selects.

A cell is `PATH#SERIES:N`. PATH is a directory, a zip archive or an enhanced file, SERIES a series number or UID, and N
a volume of that series, counted from 1. SERIES and N may be omitted if there is only one.
"""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from liver_mri.data.study import ImageLocation, parse_volume_number
from liver_mri.io.dicom.archive import UNSUPPORTED_ARCHIVE_SUFFIXES, ExportFile, list_archive_members
from liver_mri.io.dicom.header import DicomHeader, SeriesTags, read_header
from liver_mri.io.dicom.volume import DicomVolume, group_frames_into_volumes
from liver_mri.io.files import iter_files
from liver_mri_core.errors import InputError

MAX_LISTED_SERIES = 12


@dataclass(frozen=True)
class Series:
    """The files with one series UID."""

    tags: SeriesTags
    headers: list[DicomHeader]

    def __str__(self) -> str:
        return f"{self.headers[0].file.display_path.parent}, series {self.tags.number} '{self.tags.description}'"

    @functools.cached_property
    def volumes(self) -> list[DicomVolume]:
        """The volumes, sorted by image type, echo and time. A corrupt file or a missing slice raises `InputError`."""
        for header in self.headers:
            if header.read_error:
                raise InputError(f"{self}: {header.file.display_path.name} {header.read_error}")
        return group_frames_into_volumes(str(self), (frame for header in self.headers for frame in header.frames))


@dataclass(frozen=True)
class DicomScan:
    """`series` is keyed by UID. `orphan_files` are corrupt files whose series is unknown."""

    series: dict[str, Series]
    orphan_files: list[DicomHeader]
    archive_errors: list[str]
    unsupported_archives: list[ExportFile]


class DicomIndex:
    """Reads each header once for all the cells of one source. Use a new index if files may have changed."""

    def __init__(self) -> None:
        self._read_header = functools.cache(read_header)
        self._scans: dict[Path, DicomScan] = {}
        self._lock = threading.Lock()

    def scan(self, path: Path, track: Callable[[Collection[ExportFile]], Iterable[ExportFile]] = iter) -> DicomScan:
        """Return the series below the directory `path`, or in the file `path`. `track` can show the progress."""
        with self._lock:  # channels and studies are read concurrently
            if path in self._scans:
                return self._scans[path]
            files = []
            archive_errors = []
            for file in map(ExportFile, iter_files(path) if path.is_dir() else [path]):
                try:
                    files += list_archive_members(file) if file.is_zip else [file]
                except InputError as error:
                    archive_errors.append(str(error))
            series_by_uid, orphan_files = _group_headers(list(filter(None, map(self._read_header, track(files)))))
            unsupported_archives = [file for file in files if str(file).lower().endswith(UNSUPPORTED_ARCHIVE_SUFFIXES)]
            self._scans[path] = DicomScan(series_by_uid, orphan_files, archive_errors, unsupported_archives)
        return self._scans[path]


@dataclass(frozen=True)
class IndexedLocation(ImageLocation):
    """A location whose DICOM headers, if any, are cached in an index that the cells of one table share."""

    dicom_index: DicomIndex = field(kw_only=True, compare=False, repr=False)


def parse_location(cell: str, base_directory: Path, dicom_index: DicomIndex) -> IndexedLocation:
    """Parse a cell of a table in `base_directory`. Backslashes are path separators, as on Windows."""
    cell = cell.replace("\\", "/")
    relative_path, separator, part = cell.rpartition("#")
    if separator and not (base_directory / cell).exists():
        return IndexedLocation(base_directory / relative_path, part, dicom_index=dicom_index)
    return IndexedLocation(base_directory / cell, dicom_index=dicom_index)


def _group_headers(headers: list[DicomHeader]) -> tuple[dict[str, Series], list[DicomHeader]]:
    """Return the series by UID, and the corrupt files whose series is unknown."""
    intact_uid_counts = Counter(header.instance_uid for header in headers if header.instance_uid and header.frames)
    series_by_uid: dict[str, Series] = {}
    uids_by_directory: dict[PurePosixPath, set[str]] = {}
    unassigned_headers = []
    for header in headers:
        if header.read_error and intact_uid_counts[header.instance_uid] == 1:
            continue  # an interrupted transfer that was repeated
        if header.series:
            series_by_uid.setdefault(header.series.uid, Series(header.series, [])).headers.append(header)
            uids_by_directory.setdefault(header.file.display_path.parent, set()).add(header.series.uid)
        else:
            unassigned_headers.append(header)
    orphan_files = []
    for header in unassigned_headers:
        uids = uids_by_directory.get(header.file.display_path.parent, set())
        if len(uids) == 1:
            # It may be the first or last slice of the directory's only series, whose loss would leave no gap.
            (uid,) = uids
            series_by_uid[uid].headers.append(header)
        else:
            orphan_files.append(header)
    return series_by_uid, orphan_files


def find_series(location: ImageLocation) -> Series:
    """Return the series that `location` selects. Raise `InputError` unless there is exactly one."""
    dicom_index = location.dicom_index if isinstance(location, IndexedLocation) else DicomIndex()
    scan = dicom_index.scan(location.path)
    series_by_uid = scan.series
    if not series_by_uid and scan.archive_errors:
        raise InputError(scan.archive_errors[0])
    if not series_by_uid:
        is_container = location.path.is_dir() or ExportFile(location.path).is_zip
        cause = "contains no DICOM files" if is_container else "not a NIfTI, NRRD, MetaImage or DICOM file"
        raise InputError(f"{location.path}: {cause}")
    selector = location.part.partition(":")[0].strip()
    if selector in series_by_uid:
        return series_by_uid[selector]
    image_series = [
        series
        for series in series_by_uid.values()
        if any(header.frames or header.read_error for header in series.headers)
    ]
    matches = [series for series in image_series if selector in ("", series.tags.number)]
    if len(matches) == 1:
        return matches[0]
    is_number_ambiguous = bool(selector and matches)
    suggestions = [
        f"#{series.tags.uid if is_number_ambiguous else series.tags.number} {series.tags.description}"
        for series in (matches or image_series)[:MAX_LISTED_SERIES]
    ]
    raise InputError(f"{location}: matches {len(matches)} series; end the cell in one of: {'; '.join(suggestions)}")


def find_dicom_volume(location: ImageLocation) -> DicomVolume:
    """Return the volume that `location` selects. Raise `InputError` unless there is exactly one."""
    series = find_series(location)
    if not series.volumes:
        raise InputError(f"{series}: has only single slices, not a volume")
    volume_number = parse_volume_number(location.part.partition(":")[2].strip(), len(series.volumes))
    if volume_number is None:
        raise InputError(f"{series}: has {len(series.volumes)} volume(s); select one, as #{series.tags.number}:1")
    return series.volumes[volume_number - 1]


def list_source_instances(location: ImageLocation) -> list[Path | BinaryIO]:
    """Return the volume's files, in slice order. A member of an archive is an in-memory stream."""
    files = dict.fromkeys(frame.file for frame in find_dicom_volume(location).frames)
    return [file.open() if file.members else file.path for file in files]
