"""The ways to replace rows of a catalog table without a transaction log.

Spark's INSERT OVERWRITE deletes the old files first, unless it is dynamic. So where this process can delete files, it
inserts the new rows, and only then deletes the old files.
"""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote

from airflow_sparkdq.catalog.description import (
    OVERWRITE_PROPERTY_PREFIX,
    TableDescription,
    list_pending_overwrites,
    refresh_table,
)
from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.fs.uris import format_path, strip_scheme_and_host
from airflow_sparkdq.sinks.base import LEDGER_DIRECTORY, build_run_predicate
from airflow_sparkdq.sinks.commit.records import StoredModel
from airflow_sparkdq.sinks.commit.stores import FileStore
from airflow_sparkdq.sql.literals import build_and, build_count_if, build_or, literal, quote_identifier
from airflow_sparkdq.sql.spark import F

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.catalog.batch_partitions import BatchPartitions
    from airflow_sparkdq.fs.writable import WritableFileSystem
    from airflow_sparkdq.sinks.table_statements import InsertMode, PartitionSpec, TableStatements

log = logging.getLogger(__name__)

_JOURNAL_KEY = "overwrite"


@dataclass(frozen=True)
class TableOverwrite:
    """The rows to write to a table, and those that they replace."""

    df: DataFrame
    row_count: int
    partitions: BatchPartitions
    #: Whether all rows of the table or of `run_partition` are replaced, or only those in `partitions.affected`.
    replaces_all_partitions: bool
    run_partition: Mapping[str, str]
    #: Other run partitions that are emptied.
    former_run_partitions: Sequence[Mapping[str, str]]
    #: Selects further rows to remove, which an earlier try added to partitions that are not replaced.
    added_rows_predicate: str | None
    #: If set, a table property with this key makes gates wait until the overwrite is complete.
    tracking_key: str | None

    @property
    def replaced_partitions_predicate(self) -> str:
        """The SQL predicate of the partitions that are replaced."""
        if self.replaces_all_partitions:
            return build_run_predicate([self.run_partition, *self.former_run_partitions])
        return self.partitions.build_predicate(self.partitions.affected)

    @property
    def written_partitions(self) -> list[dict[str, str | None]]:
        """The partitions that receive rows. For an unpartitioned table, that is one empty mapping."""
        column_names = self.partitions.column_names
        if not column_names:
            return [dict(self.run_partition)] if self.row_count else []
        return [
            {**self.run_partition, **dict(zip(column_names, partition, strict=True))}
            for partition in self.partitions.written
        ]


class TableOverwriter(ABC):
    """Replaces rows of one table. The caller holds the table's lock."""

    def __init__(self, statements: TableStatements, description: TableDescription) -> None:
        self._statements = statements
        self._description = description

    def find_unsafe_reason(self, mode: str | None, is_quarantine: bool) -> str | None:
        """Return why an overwrite in `mode` could lose the rows of other batches, or `None` if it cannot."""
        return None

    def recover(self) -> None:
        """Complete or abandon the overwrite of a killed writer."""
        return

    def overwrite(self, overwrite: TableOverwrite) -> None:
        """Write the new rows, and remove those that they replace."""
        obsolete_partitions = self._list_obsolete_partitions(overwrite)
        properties = [OVERWRITE_PROPERTY_PREFIX + overwrite.tracking_key] if overwrite.tracking_key else []
        if properties and overwrite.replaces_all_partitions:
            properties += list_pending_overwrites(self._description)
        self._replace_rows(overwrite, obsolete_partitions, properties)
        for partition in obsolete_partitions:
            self._statements.drop_partition(partition)

    @abstractmethod
    def _replace_rows(
        self, overwrite: TableOverwrite, obsolete_partitions: Sequence[PartitionSpec], properties: list[str]
    ) -> None:
        """Do all of `overwrite` but drop the empty partitions.

        :param obsolete_partitions: the partitions whose rows are removed, and that receive no rows.
        :param properties: the table properties to unset afterwards, of which the first is set meanwhile.
        """

    def _read_table(self) -> DataFrame:
        refresh_table(self._statements.backend, self._statements.table_name)
        return self._statements.backend.spark.table(self._statements.table_name)

    def _set_pending_property(self, properties: list[str]) -> None:
        if properties:
            self._statements.alter_table(f"SET TBLPROPERTIES ({literal(properties[0])} = 'yes')")

    def _unset_properties(self, properties: list[str]) -> None:
        if properties:
            self._statements.alter_table(f"UNSET TBLPROPERTIES IF EXISTS ({literal(sorted(set(properties)))})")

    def _list_obsolete_partitions(self, overwrite: TableOverwrite) -> list[dict[str, str | None]]:
        column_names = [*overwrite.run_partition, *overwrite.partitions.column_names]
        if not column_names:
            return []
        is_written_sql = _build_spec_predicate(overwrite.written_partitions)
        obsolete_df = self._read_table().filter(
            f"({overwrite.replaced_partitions_predicate}) AND NOT ({is_written_sql})"
        )
        values_df = obsolete_df.selectExpr(*(f"CAST({quote_identifier(name)} AS STRING)" for name in column_names))
        return [dict(zip(column_names, row, strict=True)) for row in values_df.distinct().collect()]


class _OverwriteJournal(StoredModel):
    """The record of an overwrite in progress, from which the next writer finds out whether its rows were inserted."""

    row_count: int
    written_partitions: list[dict[str, str | None]]
    replaced_files: list[str]
    #: The files in `written_partitions` that are not replaced.
    retained_files: list[str]
    properties: list[str]


class FileOverwriter(TableOverwriter):
    """Inserts the new rows, and then deletes the old files."""

    def __init__(
        self, statements: TableStatements, description: TableDescription, file_system: WritableFileSystem
    ) -> None:
        super().__init__(statements, description)
        assert description.location
        self._location = description.location
        self._file_system = file_system
        self._store = FileStore(file_system, f"{self._location.uri}/{LEDGER_DIRECTORY}")

    def recover(self) -> None:
        journal_json = self._store.read_values([_JOURNAL_KEY]).get(_JOURNAL_KEY)
        if not journal_json:
            return
        journal = _OverwriteJournal.model_validate_json(journal_json)
        old_paths = set(map(strip_scheme_and_host, [*journal.replaced_files, *journal.retained_files]))
        row_counts = self._count_rows_by_file(_build_spec_predicate(journal.written_partitions))
        inserted_count = sum(
            count for path, count in row_counts.items() if strip_scheme_and_host(path) not in old_paths
        )
        if inserted_count == journal.row_count:
            log.info("Completing an interrupted overwrite of %s", self._statements.table_name)
            self._delete_replaced_files(journal)
            return
        # If only some rows were inserted, gates keep waiting until a rerun has replaced them.
        self._unset_properties([] if inserted_count else journal.properties[:1])
        self._store.delete_values([_JOURNAL_KEY])

    def _replace_rows(
        self, overwrite: TableOverwrite, obsolete_partitions: Sequence[PartitionSpec], properties: list[str]
    ) -> None:
        replaced_files = self._list_replaced_files(overwrite)
        has_added_rows = overwrite.partitions.has_added_rows
        written_predicate = _build_spec_predicate(overwrite.written_partitions)
        journal = _OverwriteJournal(
            row_count=overwrite.row_count,
            written_partitions=overwrite.written_partitions,
            replaced_files=replaced_files,
            retained_files=list(self._count_rows_by_file(written_predicate)) if has_added_rows else [],
            properties=properties,
        )
        self._store.write_value(_JOURNAL_KEY, journal.model_dump_json())
        self._set_pending_property(properties)
        if overwrite.row_count:
            dynamic_columns = overwrite.partitions.column_names
            self._statements.insert_rows(overwrite.df, overwrite.run_partition, dynamic_columns, "append")
        self._delete_replaced_files(journal)

    def _delete_replaced_files(self, journal: _OverwriteJournal) -> None:
        for path in journal.replaced_files:
            self._file_system.delete(path)
        refresh_table(self._statements.backend, self._statements.table_name)
        self._unset_properties(journal.properties)
        self._store.delete_values([_JOURNAL_KEY])

    def _list_replaced_files(self, overwrite: TableOverwrite) -> list[str]:
        if not self._description.partitioning:
            entries = self._file_system.walk(self._location.uri)
            return [
                entry.status.path
                for entry in entries
                if not entry.status.is_directory
                and not any(segment.startswith((".", "_")) for segment in entry.relative_segments)
            ]
        # Only a query knows the files of a partition that has its own location.
        paths = set(self._count_rows_by_file(overwrite.replaced_partitions_predicate))
        if overwrite.added_rows_predicate:
            paths |= self._list_files_with_only(overwrite.added_rows_predicate)
        return sorted(paths)

    def _count_rows_by_file(self, predicate: str) -> dict[str, int]:
        counts_df = self._read_table().filter(predicate).select(F.input_file_name().alias("uri")).groupBy("uri").count()
        return {unquote(uri): row_count for uri, row_count in counts_df.collect()}

    def _list_files_with_only(self, predicate: str) -> set[str]:
        """Return the files with rows that match `predicate`, and raise if one of them has other rows too."""
        flags_df = self._read_table().selectExpr("input_file_name() AS uri", f"{predicate} AS is_match")
        counts_df = flags_df.groupBy("uri").agg(F.expr(build_count_if("is_match")).alias("matches"), F.count("uri"))
        paths = set()
        for uri, match_count, row_count in counts_df.filter("matches > 0").collect():
            if match_count < row_count:
                raise JobError(
                    f"{format_path(unquote(uri))} has rows of an earlier try of this batch and of other batches, so "
                    f"they cannot be replaced. Delete the rows of {self._statements.table_name} where {predicate}, "
                    "and run the task again."
                )
            paths.add(unquote(uri))
        return paths


class SqlOverwriter(TableOverwriter):
    """Runs INSERT OVERWRITE, over Spark Connect or through a connector that commits by itself.

    :param has_plain_files: whether the table has no such connector.
    """

    def __init__(self, statements: TableStatements, description: TableDescription, has_plain_files: bool) -> None:
        super().__init__(statements, description)
        self._has_plain_files = has_plain_files

    def find_unsafe_reason(self, mode: str | None, is_quarantine: bool) -> str | None:
        if is_quarantine and mode == "overwrite-partitions":
            return "INSERT OVERWRITE replaces the partition of a wrong value too"
        is_static = not self._description.partitioning or self._is_always_static
        if mode and self._has_plain_files and is_static:
            return "Spark Connect deletes the table's files before it writes"
        return None

    @property
    def _is_always_static(self) -> bool:
        return self._description.has_property("partitionOverwriteMode", "static")

    def _replace_rows(
        self, overwrite: TableOverwrite, obsolete_partitions: Sequence[PartitionSpec], properties: list[str]
    ) -> None:
        statements = self._statements
        dynamic_columns = overwrite.partitions.column_names
        self._set_pending_property(properties)
        if self._read_table().filter(overwrite.replaced_partitions_predicate).isEmpty():
            statements.insert_rows(overwrite.df, overwrite.run_partition, dynamic_columns, "append")
        else:
            is_dynamic = dynamic_columns and (self._has_plain_files or not overwrite.replaces_all_partitions)
            mode: InsertMode = "dynamic" if is_dynamic else "static"
            statements.insert_rows(overwrite.df, overwrite.run_partition, dynamic_columns, mode)
        for partition in obsolete_partitions:
            # With all partition values specified, both overwrite modes replace exactly that partition.
            statements.insert_rows(overwrite.df.limit(0), partition, [], "static")
        self._unset_properties(properties)


def _build_spec_predicate(partitions: Sequence[PartitionSpec]) -> str:
    return build_or(
        build_and(f"CAST({quote_identifier(name)} AS STRING) <=> {literal(value)}" for name, value in partition.items())
        for partition in partitions
    )
