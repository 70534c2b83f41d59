"""What other tools do to an output: compaction, deletion, copying, and the maintenance commands of each table format."""

import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_sparkdq.backends import get_backend
from airflow_sparkdq.catalog.config import OutputConfig
from airflow_sparkdq.catalog.description import refresh_table
from airflow_sparkdq.sinks.base import LEDGER_DIRECTORY
from airflow_sparkdq.sinks.resolver import resolve_sink
from tests.conftest import IS_SAIL
from tests.job.guarantees.commit_model import Row
from tests.support import override_spark_conf
from tests.support.files import read_stored_rows
from tests.support.lakehouse import HadoopFileClient

ROW_SCHEMA = "id bigint, day bigint, is_good boolean"


def build_rows_query(rows):
    values_sql = ", ".join(f"({row.id}L, {row.day}L, {row.is_good})" for row in rows or [Row(0, 0, True)])
    return f"SELECT * FROM VALUES {values_sql} AS batch(id, day, is_good)" + ("" if rows else " LIMIT 0")


def open_output(storage_case, name):
    """Return the `ExternalOutput` for the output `name` of `storage_case`."""
    setup = storage_case.setup
    if setup.format == "iceberg":
        return IcebergOutput(storage_case, name)
    if setup.format == "delta":
        return (SailDeltaOutput if IS_SAIL else DeltaOutput)(storage_case, name)
    return (PlainTableOutput if setup.location == "table" else DirectoryOutput)(storage_case, name)


class ExternalOutput:
    """An output as another tool sees it. Each operation in `maintenance_operations` leaves its rows unchanged."""

    maintenance_operations = ("compact",)
    can_restore = False
    partition_by = ("day",)

    def __init__(self, storage_case, name):
        self.storage_case = storage_case
        self.name = name
        self.spark = storage_case.spark

    def read_rows(self):
        directory = self.storage_case.fetch_output_directory(self.name)
        rows = read_stored_rows(directory, self.storage_case.setup.format) if directory.exists() else []
        return sorted(Row(int(row["id"]), int(row["day"]), row["is_good"]) for row in rows)

    def overwrite(self, rows):
        raise NotImplementedError

    def compact(self):
        self.overwrite(self.read_rows())

    def delete_rows(self, row_ids):
        self.overwrite([row for row in self.read_rows() if row.id not in row_ids])


class DirectoryOutput(ExternalOutput):
    maintenance_operations = ("compact", "compact_into_new_directory", "copy")

    def __init__(self, storage_case, name):
        super().__init__(storage_case, name)
        self._uri = storage_case.get_path(name)
        self._client = HadoopFileClient(self.spark) if storage_case.setup.location in ("s3", "hdfs") else None

    def overwrite(self, rows, *, keep_ledger=True):
        with tempfile.TemporaryDirectory() as temporary_directory:
            new_directory = Path(temporary_directory, "new")
            directory = self.storage_case.fetch_output_directory(self.name)
            new_directory.mkdir()
            if keep_ledger and (directory / LEDGER_DIRECTORY).exists():
                shutil.copytree(directory / LEDGER_DIRECTORY, new_directory / LEDGER_DIRECTORY)
            if rows:
                table = pa.Table.from_pylist([row._asdict() for row in rows])
                pq.write_to_dataset(table, new_directory, partition_cols=list(self.partition_by))
            self._replace_with(new_directory)

    def compact_into_new_directory(self):
        """Compact as Spark's mode `overwrite` does, which deletes the ledger."""
        self.overwrite(self.read_rows(), keep_ledger=False)

    def copy(self):
        with tempfile.TemporaryDirectory() as temporary_directory:
            source_directory = self.storage_case.fetch_output_directory(self.name)
            if source_directory.exists():
                self._replace_with(shutil.copytree(source_directory, Path(temporary_directory, "new")))

    def _replace_with(self, directory):
        if self._client:
            self._client.delete(self._uri)
            self._client.upload(directory, self._uri)
        else:
            shutil.rmtree(self.storage_case.directory / self.name)
            shutil.copytree(directory, self.storage_case.directory / self.name, copy_function=shutil.copyfile)


class PlainTableOutput(ExternalOutput):
    def overwrite(self, rows):
        table_name = self.storage_case.build_source_config(self.name)["table"]
        self.spark.sql(f"INSERT OVERWRITE {table_name} BY NAME {build_rows_query(rows)}").collect()


class SailDeltaOutput(ExternalOutput):
    def overwrite(self, rows):
        writer = self.spark.sql(build_rows_query(rows)).write.format("delta").mode("overwrite")
        (writer.partitionBy("day") if self.partition_by else writer).save(self.storage_case.get_path(self.name))


class VersionedOutput(ExternalOutput):
    can_restore = True

    @property
    def table(self):
        output = OutputConfig(**self.storage_case.build_output_config(self.name, mode="append"))
        return resolve_sink(get_backend(self.spark), "valid", output, {}).table

    def read_rows(self):
        table = self.table
        if table.read_if_exists() is None:
            return []
        refresh_table(table.backend, table.table_name)
        return sorted(Row(*row) for row in table.read_rows({}).select(*Row._fields).collect())

    def overwrite(self, rows):
        self.spark.sql(f"INSERT OVERWRITE {self.table.table_name} {build_rows_query(rows)}").collect()

    def delete_rows(self, row_ids):
        self.spark.sql(f"DELETE FROM {self.table.table_name} WHERE id IN ({', '.join(map(str, row_ids))})").collect()


class DeltaOutput(VersionedOutput):
    maintenance_operations = ("compact", "vacuum", "expire_history")

    def compact(self):
        self.spark.sql(f"OPTIMIZE {self.table.table_name}").collect()

    def vacuum(self):
        self.spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", "2")
        with override_spark_conf(self.spark, "spark.databricks.delta.retentionDurationCheck.enabled", "false"):
            self.spark.sql(f"VACUUM {self.table.table_name} RETAIN 0 HOURS").collect()

    def expire_history(self):
        table = self.table
        self.spark.sql(f"ALTER TABLE {table.table_name} SET TBLPROPERTIES (maintained = 'yes')").collect()
        version = table.find_current_version()
        delta_log_class = self.spark._jvm.org.apache.spark.sql.delta.DeltaLog
        delta_log_class.forTable(self.spark._jsparkSession, table.location.uri).createCheckpointAtVersion(version)
        client = HadoopFileClient(self.spark)
        log_uri = f"{table.location.uri}/_delta_log"
        for path in client.list_files(log_uri).values():
            name = path.getName()
            if name[:20].isdigit() and int(name[:20]) < version:
                client.delete(f"{log_uri}/{name}")
        delta_log_class.clearCache()

    def restore(self, version):
        self.spark.sql(f"RESTORE TABLE {self.table.table_name} VERSION AS OF {version}").collect()


class IcebergOutput(VersionedOutput):
    maintenance_operations = ("compact", "vacuum", "expire_history")

    def _load_java_table(self):
        table_name = self.table.table_name
        self.spark.catalog.refreshTable(table_name)
        return self.spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
            self.spark._jsparkSession, table_name
        )

    def _get_actions(self):
        return self.spark._jvm.org.apache.iceberg.spark.actions.SparkActions.get(self.spark._jsparkSession)

    def compact(self):
        self._get_actions().rewriteDataFiles(self._load_java_table()).option("rewrite-all", "true").execute()

    def vacuum(self):
        self._get_actions().deleteOrphanFiles(self._load_java_table()).olderThan(2**62).execute()

    def expire_history(self):
        self._load_java_table().expireSnapshots().expireOlderThan(2**62).commit()

    def restore(self, version):
        self._load_java_table().manageSnapshots().setCurrentSnapshot(version).commit()
