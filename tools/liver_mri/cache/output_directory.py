"""An output directory that records which files it generated, and from which inputs.

Work is done in jobs, such as one case. A job writes into a staging directory, and its files are moved to the output
directory only when all are complete. A rerun skips up-to-date jobs, and never silently replaces an edited file.
"""

import hashlib
import logging
import shutil
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from liver_mri.cache.fingerprint import hash_file
from liver_mri.cache.records import CACHE_DIRECTORY_NAME, CACHE_VERSION, JobRecord, read_job_record, write_job_record
from liver_mri.cache.sharding import ALL_CASES, Shard, acquire_shard_lock
from liver_mri_core.errors import InputError

logger = logging.getLogger(__name__)


class OutputDirectory:
    """A context manager that locks `path` against other runs, except for other shards with the same shard count.

    Jobs that write different files may run on different threads.
    """

    def __init__(self, path: Path, *, overwrite: bool = False, shard: Shard = ALL_CASES) -> None:
        self.path = path
        self.overwrite = overwrite
        self.shard = shard
        self._cache_directory = path / CACHE_DIRECTORY_NAME
        self._staging_root = self._cache_directory / f"staging-{shard}"
        self._skipped_job_count = 0
        self._commit_lock = threading.Lock()
        self._is_open = False

    def __enter__(self) -> Self:
        self._cache_directory.mkdir(parents=True, exist_ok=True)
        if (lock := acquire_shard_lock(self._cache_directory, self.shard)) is None:
            raise InputError(f"{self.path}: another liver-mri run is writing to this directory")
        self._lock = lock
        self._is_open = True
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self._commit_lock:
            self._is_open = False
        shutil.rmtree(self._staging_root, ignore_errors=True)
        self._lock.release()
        if self._skipped_job_count:
            logger.info(f"{self._skipped_job_count} already up to date.")

    def run_job[T](self, name: str, write: Callable[[Path], T]) -> T:
        """Call `write` with an empty staging directory, move its files into `path`, and return its result."""
        result = self._stage_files(write)
        self._commit_files(name, fingerprint=None, serialized_result=None)
        return result

    def run_cached_job[T](
        self,
        name: str,
        fingerprint: str,
        write: Callable[[Path], T],
        result_type: type[T],
        *,
        count_if_skipped: bool = True,
    ) -> T:
        """Like `run_job`, but return the cached result if the job is up to date.

        Args:
            name: Identifies the job within this directory; it must be a valid file name.
            fingerprint: A hash of everything that the job's files and result depend on.
            write: Fills the staging directory that it is given.
            result_type: The type that `write` returns; pydantic must be able to serialize it.
            count_if_skipped: Whether a skipped job is included in the "already up to date" message.
        """
        adapter = TypeAdapter(result_type)
        record = read_job_record(self._get_record_path(name))
        if record.matches_fingerprint(fingerprint):
            with suppress(ValueError):
                result = record.parse_result(adapter)
                if self._can_keep_files(record):
                    with self._commit_lock:
                        self._skipped_job_count += count_if_skipped
                    return result
        result = self._stage_files(write)
        self._commit_files(name, fingerprint=fingerprint, serialized_result=adapter.dump_python(result, mode="json"))
        return result

    def invalidate_job(self, name: str) -> None:
        """Make the next run repeat the job."""
        record_path = self._get_record_path(name)
        write_job_record(record_path, read_job_record(record_path).model_copy(update={"fingerprint": None}))

    def remove_stale_cases(self, current_cases: Collection[str]) -> None:
        """With `overwrite`, delete the files of recorded cases not in `current_cases`; else log their count."""
        current_paths = {self._get_record_path(get_case_job_name(case)) for case in current_cases}
        stale_paths = [path for path in self._cache_directory.glob("case-*.json") if path not in current_paths]
        if not self.overwrite:
            if stale_paths:
                logger.info(
                    f"{len(stale_paths)} earlier case(s) are no longer listed; --overwrite deletes their files."
                )
            return
        for record_path in stale_paths:
            for file_name in read_job_record(record_path).hash_by_file:
                if (self.path / file_name).resolve().is_relative_to(self.path.resolve()):
                    (self.path / file_name).unlink(missing_ok=True)
            record_path.unlink()

    @property
    def _staging_directory(self) -> Path:
        return self._staging_root / str(threading.get_ident())

    def _get_record_path(self, name: str) -> Path:
        return self._cache_directory / f"{name}.json"

    def _can_keep_files(self, record: JobRecord) -> bool:
        """Return whether each file is as recorded, or was edited and may not be overwritten. Log the edited ones."""
        edited_paths = []
        for file_name, recorded_hash in record.hash_by_file.items():
            current_hash = hash_file(self.path / file_name)
            if current_hash == recorded_hash:
                continue
            if current_hash is None or current_hash in record.generated_hashes or self.overwrite:
                return False
            edited_paths.append(self.path / file_name)
        for path in edited_paths:
            logger.info(f"{path} was edited and is kept; --overwrite would replace it.")
        return True

    def _stage_files[T](self, write: Callable[[Path], T]) -> T:
        shutil.rmtree(self._staging_directory, ignore_errors=True)
        self._staging_directory.mkdir(parents=True)
        return write(self._staging_directory)

    def _commit_files(self, name: str, *, fingerprint: str | None, serialized_result: object) -> None:
        """Replace the job's previous files with the staged ones, unless the directory was closed meanwhile.

        After a second Ctrl-C, a job's thread outlives `__exit__`, which has deleted some of its staged files.
        """
        with self._commit_lock:
            if not self._is_open:
                raise RuntimeError(f"{self.path} is closed, so the job {name} cannot store its files")
            self._replace_files(name, fingerprint=fingerprint, serialized_result=serialized_result)

    def _replace_files(self, name: str, *, fingerprint: str | None, serialized_result: object) -> None:
        previous = read_job_record(self._get_record_path(name))
        unedited_hashes = {
            file_name: current_hash
            for file_name in previous.hash_by_file
            if (current_hash := hash_file(self.path / file_name)) in previous.generated_hashes
        }
        staged_paths = sorted(filter(Path.is_file, self._staging_directory.rglob("*")))
        staged_hashes = {path.relative_to(self._staging_directory).as_posix(): hash_file(path) for path in staged_paths}
        for file_name, staged_hash in staged_hashes.items():
            target = self.path / file_name
            is_replaceable = self.overwrite or file_name in unedited_hashes or not target.exists()
            if not is_replaceable and hash_file(target) != staged_hash:
                raise InputError(f"{target}: was edited, or not written by liver-mri; --overwrite replaces it")
        for file_name in unedited_hashes.keys() - staged_hashes.keys():
            (self.path / file_name).unlink()
        # The record is written first and lists the previous hashes too, so a run killed between two moves can resume.
        record = JobRecord(
            cache_version=CACHE_VERSION,
            fingerprint=fingerprint,
            hash_by_file=staged_hashes,
            generated_hashes=[*staged_hashes.values(), *unedited_hashes.values()],
            result=serialized_result,
        )
        write_job_record(self._get_record_path(name), record)
        for file_name in staged_hashes:
            (self.path / file_name).parent.mkdir(parents=True, exist_ok=True)
            (self._staging_directory / file_name).replace(self.path / file_name)


def get_case_job_name(case: str) -> str:
    """Return the name of a case's job, which is a valid file name for any `case`."""
    return f"case-{hashlib.sha256(case.encode()).hexdigest()[:24]}"
