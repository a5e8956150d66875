"""A Delta table that stays open, and checks for new commits in constant time."""

from collections.abc import Mapping

from deltalake import DeltaTable
from deltalake.fs import DeltaStorageHandler


class TableHandle:
    """`deltalake` lists the whole transaction log to find a commit. This reads the metadata of two files."""

    def __init__(self, location: str, storage_options: Mapping[str, str]) -> None:
        self.table = DeltaTable(location, storage_options=dict(storage_options))
        self._storage = DeltaStorageHandler(self.table.table_uri, dict(storage_options))
        self._commit_stamp = self._read_commit_stamp(self.table.version())

    def load_new_commits(self) -> bool:
        """Advance `table` to its latest version. Return false if it was deleted or created again."""
        version = self.table.version()
        if self._commit_stamp is None or self._read_commit_stamp(version) != self._commit_stamp:
            return False
        if self._read_commit_stamp(version + 1):
            self.table.update_incremental()
            self._commit_stamp = self._read_commit_stamp(self.table.version())
        return True

    def _read_commit_stamp(self, version: int) -> tuple[int, int] | None:
        (file_info,) = self._storage.get_file_info([f"_delta_log/{version:020}.json"])
        return (file_info.mtime_ns, file_info.size) if file_info.is_file else None
