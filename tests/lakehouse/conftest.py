"""Fixtures for Delta and Iceberg tables."""

import uuid
from pathlib import Path

import pytest

from tests.support.lakehouse import HAS_ICEBERG

TABLE_FORMAT = "iceberg" if HAS_ICEBERG else "delta"


class LakehouseTable:
    """A table in `TABLE_FORMAT`, addressed by its catalog name if `is_named`, and otherwise by its path."""

    def __init__(self, spark, directory, is_named):
        self.spark = spark
        name = f"t_{uuid.uuid4().hex}"
        if is_named:
            self.sql_name = f"lake.db.{name}" if HAS_ICEBERG else name
            self.source_config = {"table": self.sql_name}
        else:
            self.sql_name = f"lake.db.{name}" if HAS_ICEBERG else f"delta.`{directory}/{name}`"
            root = f"{spark.conf.get('spark.sql.catalog.lake.warehouse')}/db" if HAS_ICEBERG else directory
            self.source_config = {"path": f"{root}/{name}"}

    def build_output_config(self, mode, **overrides):
        return self.source_config | {"format": TABLE_FORMAT, "mode": mode} | overrides

    def create(self, query, partitioned_by=None):
        partition_clause = f"PARTITIONED BY ({partitioned_by})" if partitioned_by else ""
        self.spark.sql(f"CREATE TABLE {self.sql_name} USING {TABLE_FORMAT} {partition_clause} AS {query}")

    def refresh_and_get_name(self):
        if HAS_ICEBERG:
            self.spark.catalog.refreshTable(self.sql_name)
        return self.sql_name

    def read_ids(self):
        return sorted(row["id"] for row in self.spark.table(self.refresh_and_get_name()).collect())

    def list_versions(self):
        """Return the Delta versions or Iceberg snapshot ids, oldest first."""
        if HAS_ICEBERG:
            history_df = self.spark.sql(f"SELECT snapshot_id FROM {self.refresh_and_get_name()}.history")
            return [row[0] for row in history_df.collect()]
        return sorted(row["version"] for row in self.spark.sql(f"DESCRIBE HISTORY {self.sql_name}").collect())

    def _load_iceberg_table(self):
        return self.spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
            self.spark._jsparkSession, self.refresh_and_get_name()
        )

    def roll_back(self, version):
        if HAS_ICEBERG:
            self._load_iceberg_table().manageSnapshots().rollbackTo(version).commit()
        else:
            self.spark.sql(f"RESTORE TABLE {self.sql_name} VERSION AS OF {version}").collect()

    def expire_history(self):
        """Remove all versions but the latest, as table maintenance does after the retention period."""
        if HAS_ICEBERG:
            self._load_iceberg_table().expireSnapshots().expireOlderThan(2**62).commit()
            return
        location = self.spark.sql(f"DESCRIBE DETAIL {self.sql_name}").first()["location"].removeprefix("file:")
        delta_log_class = self.spark._jvm.org.apache.spark.sql.delta.DeltaLog
        delta_log = delta_log_class.forTable(self.spark._jsparkSession, location)
        delta_log.createCheckpointAtVersion(self.list_versions()[-1])
        for commit_path in sorted(Path(location, "_delta_log").glob("0*.json"))[:-1]:
            commit_path.unlink()
        delta_log_class.clearCache()


@pytest.fixture(params=[pytest.param(True, id="by-name"), pytest.param(False, id="by-path")])
def table(request, spark, tmp_path):
    return LakehouseTable(spark, tmp_path, is_named=request.param)


@pytest.fixture
def named_table(spark, tmp_path):
    return LakehouseTable(spark, tmp_path, is_named=True)
