"""Lazy imports of pyspark, and helpers for its public API.

`F` and `T` import their modules on first use, so that parsing a DAG or linting a suite does not import pyspark.
"""

from __future__ import annotations

import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from airflow_sparkdq.exceptions import RuntimeCheckConfigurationError

__all__ = ["Expression", "F", "T", "analyze_plan", "create_writer", "get_conf", "override_conf", "require_expression"]

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, DataFrameWriter, SparkSession, functions as F, types as T
else:

    class _LazyModule:
        def __init__(self, module_name: str) -> None:
            self._module_name = module_name

        def __getattr__(self, attribute_name: str) -> Any:
            if attribute_name.startswith("_"):  # Tools that inspect a DAG's globals must not trigger the import.
                raise AttributeError(attribute_name)
            return getattr(import_module(self._module_name), attribute_name)

    F = _LazyModule("pyspark.sql.functions")
    T = _LazyModule("pyspark.sql.types")

log = logging.getLogger(__name__)

#: A Column or a SQL string. A string reaches the JVM in one py4j call; a Column needs several calls per operator.
Expression: TypeAlias = "Column | str"


def require_expression(result: object, method_name: str) -> Expression:
    """Return `result`, the return value of the check method `method_name`, if it is an `Expression`.

    :raises RuntimeCheckConfigurationError: for any other value, which Python computed once rather than for each row.
    """
    if isinstance(result, str) or type(result).__name__ == "Column":
        return cast("Expression", result)
    raise RuntimeCheckConfigurationError(
        f"{method_name} returned a Python {type(result).__name__}, not a Column or SQL text. "
        "Build the result from `value.column`, as in `value.column.isNull()`."
    )


def analyze_plan(df: DataFrame) -> DataFrame:
    """Run Spark's analyzer on `df`, and return `df`. Spark Connect defers analysis until the schema is requested."""
    _ = df.schema
    return df


def create_writer(
    df: DataFrame, format_name: str, options: Mapping[str, str], partition_by: Sequence[str]
) -> DataFrameWriter:
    """Return a configured writer for `df`. `partition_by` can be empty."""
    writer = df.write.format(format_name).options(**options)
    return writer.partitionBy(*partition_by) if partition_by else writer


def create_committer_options() -> dict[str, str]:
    """Return the Hadoop settings that keep a write from committing what a killed write left in `_temporary`."""
    return {"mapreduce.job.application.attempt.id": str(random.SystemRandom().randrange(1, 2**31))}


def get_conf(spark: SparkSession, key: str, default: str) -> str:
    """Return the value of the session setting `key`.

    :param default: the result if the session does not return the setting. A restricted session hides the settings
        that users cannot change.
    """
    try:
        return str(spark.conf.get(key))
    except Exception as error:  # The type differs between platforms. If the session is lost, the next query raises.
        log.debug("Cannot read the setting %s: %s", key, type(error).__name__)
        return default


@contextmanager
def override_conf(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[list[str]]:
    """Apply `settings`, and restore the previous values on exit, because the session may belong to the user.

    :returns: a context manager that yields the keys that the session rejected.
    """
    previous_values: dict[str, str | None] = {}
    rejected_keys = []
    try:
        for key, value in settings.items():
            try:
                previous_value = spark.conf.get(key, None)
                if previous_value != value:
                    spark.conf.set(key, value)
                    previous_values[key] = previous_value
            except Exception as error:
                log.debug("Cannot change the setting %s: %s", key, type(error).__name__)
                rejected_keys.append(key)
        yield rejected_keys
    finally:
        _restore_conf(spark, previous_values)


def _restore_conf(spark: SparkSession, previous_values: Mapping[str, str | None]) -> None:
    try:
        for key, value in previous_values.items():
            if value is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, value)
    except Exception as error:  # If the session is lost, this must not mask the original exception.
        log.debug("Cannot restore the session's settings: %s", type(error).__name__)
