"""The interface between a job and the engine that runs it."""

from __future__ import annotations

import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_sparkdq.backends.file_access import INFER_NULL_TYPE_KEY, PORTABLE_PARQUET_CONF
from airflow_sparkdq.exceptions import JobError, SourceNotReadyError
from airflow_sparkdq.sql.literals import INTERNAL_PREFIX
from airflow_sparkdq.sql.pyspark_compat import attach_backend
from airflow_sparkdq.sql.row_hashes import compute_count_and_checksum
from airflow_sparkdq.sql.spark import analyze_plan, override_conf

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.backends.capabilities import Capabilities
    from airflow_sparkdq.backends.file_access import FileAccess
    from airflow_sparkdq.sql.dialect import Dialect

log = logging.getLogger(__name__)

#: These override the session's values. With other values, Spark skips rows and reads Parquet's null type as `int`.
_REQUIRED_CONF = {
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    INFER_NULL_TYPE_KEY: "true",
}
MATERIALIZATION_CONF = {
    # Choosing a compression scheme for each column takes longer than parsing the column.
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    # Constraint propagation needs time and memory that are quadratic in the number of computed columns.
    "spark.sql.constraintPropagation.enabled": "false",
}


@dataclass(frozen=True)
class MaterializedSnapshot:
    """A copy of a DataFrame's rows that later changes to the source do not affect."""

    df: DataFrame
    #: Set if Spark can lose blocks of the copy and recompute them from the source. Its result changes if the rows do.
    compute_checksum: Callable[[], object] | None = None


class Backend(ABC):
    """A Spark session, with the components that depend on its engine. Use `get_backend` to obtain an instance.

    :param dialect: generates the SQL that differs between engines, and classifies their exceptions.
    :param capabilities: the features and tuning limits of the engine.
    :param files: lists, inspects, scans and writes files.
    """

    def __init__(self, dialect: Dialect, capabilities: Capabilities, files: FileAccess) -> None:
        self.spark = dialect.spark
        self.dialect = dialect
        self.capabilities = capabilities
        self.files = files
        attach_backend(self.spark, self)

    # Spark jobs

    @abstractmethod
    def use_job_tag(self, tag: str, description: str) -> AbstractContextManager[None]:
        """Attach `tag` and `description` to the Spark jobs that this thread starts."""

    @abstractmethod
    def cancel_jobs(self, tag: str) -> None:
        """Cancel the Spark jobs that have `tag`."""

    @property
    def driver_attempt_number(self) -> int:
        """The number of times that the cluster has started this driver. YARN restarts a failed driver."""
        return 1

    # Settings

    def use_lossless_conf(self, user_conf: Mapping[str, str]) -> AbstractContextManager[object]:
        """Apply the settings under which files are read and written exactly.

        :param user_conf: the job's `spark_conf`, whose keys are not overridden.
        """
        settings = _REQUIRED_CONF | self._find_unset_parquet_conf()
        return override_conf(self.spark, {key: value for key, value in settings.items() if key not in user_conf})

    def _find_unset_parquet_conf(self) -> dict[str, str]:
        conf = self.spark.conf
        try:
            return {key: value for key, value in PORTABLE_PARQUET_CONF.items() if conf.get(key, None) is None}
        except Exception as error:  # A restricted session neither returns nor accepts these settings.
            log.debug("Cannot read the session's Parquet settings: %s", type(error).__name__)
            return {}

    # Analysis

    @contextmanager
    def translate_analysis_errors(self, *, may_read_rows: bool = False) -> Iterator[None]:
        """Translate the exceptions that Spark raises while the block builds a DataFrame.

        :param may_read_rows: whether the block can read rows. If not, Spark's message has no data and is included.
        :raises SourceNotReadyError: if a path or table does not exist.
        :raises JobError: if Spark rejects the query.
        """
        try:
            yield
        except Exception as error:
            spark_error = self.dialect.classify_error(error)
            if spark_error and spark_error.is_not_found:
                raise SourceNotReadyError(spark_error.describe(has_read_rows=may_read_rows)) from None
            if spark_error and spark_error.is_query_error and not spark_error.missing_dependency:
                raise JobError(
                    f"Spark rejected the query: {spark_error.describe(has_read_rows=may_read_rows)}"
                ) from None
            raise

    def build_and_analyze(self, build_df: Callable[[], DataFrame]) -> DataFrame:
        """Call `build_df`, which must not read rows, and analyze its plan under `translate_analysis_errors`."""
        with self.translate_analysis_errors():
            return analyze_plan(build_df())

    # Snapshots

    @property
    def can_create_snapshot(self) -> bool:
        """Whether the session supports `create_snapshot`. The first access can run a query."""
        return True

    @contextmanager
    def create_temp_view(self, df: DataFrame) -> Iterator[str]:
        """Yield the name of a temporary view of `df`, and drop the view on exit."""
        view_name = f"{INTERNAL_PREFIX}{uuid.uuid4().hex}"
        # Dropping a view uncaches the plan that it was created from, so the filter gives the view a distinct plan.
        df.filter("TRUE").createTempView(view_name)
        try:
            yield view_name
        finally:
            try:
                self.spark.catalog.dropTempView(view_name)
            except Exception as error:  # If the session is lost, this must not mask the original exception.
                log.debug("Cannot drop the temporary view %s: %s", view_name, type(error).__name__)

    def create_snapshot(self, df: DataFrame, exit_stack: ExitStack) -> MaterializedSnapshot:
        """Copy the current rows of `df` to the executors' disks.

        :param df: a DataFrame whose column names have no special characters.
        :param exit_stack: frees the copy when it closes.
        """
        from pyspark import StorageLevel

        # Spark Connect resolves a plan again for each query, with new random seeds. A view is resolved only once.
        view_name = exit_stack.enter_context(self.create_temp_view(df))
        with override_conf(self.spark, MATERIALIZATION_CONF):
            snapshot_df = self.spark.table(view_name).persist(StorageLevel.DISK_ONLY)
        return MaterializedSnapshot(snapshot_df, lambda: compute_count_and_checksum(snapshot_df))
