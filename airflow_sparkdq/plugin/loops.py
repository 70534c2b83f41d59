"""SQL expressions that identify the passes of a loop in Airflow's metadata database.

Airflow 3.4 stores a task instance under a region and an index. That index is the loop index of an unmapped task in a
loop, and otherwise the map index.
"""

from typing import Any, NamedTuple

from sqlalchemy import Integer, case, cast, null, select

from airflow_sparkdq.airflow_utils.version_compat import AIRFLOW_VERSION

SUPPORTS_LOOPS = AIRFLOW_VERSION >= (3, 4)


class IndexColumns(NamedTuple):
    """The map index of a row, and its loop index, which is NULL outside a loop."""

    map_index: Any
    loop_index: Any


def build_index_columns(model: Any) -> IndexColumns:
    """Build the index expressions for `model`, which is `TaskInstance` or `XComModel`."""
    if not SUPPORTS_LOOPS:
        return IndexColumns(model.map_index, cast(null(), Integer))
    from airflow.models.dynamic_region import DynamicRegion

    def select_from_region(mapped_value: Any, unmapped_value: Any) -> Any:
        # A mapped task has its own region, whose parent is the loop's pass if there is one.
        value = case((DynamicRegion.node_id == model.task_id, mapped_value), else_=unmapped_value)
        return select(value).where(DynamicRegion.id == model.region_id).correlate(model).scalar_subquery()

    return IndexColumns(
        map_index=case((select_from_region(0, 1) == 1, -1), else_=model.region_index),
        loop_index=select_from_region(DynamicRegion.parent_region_index, model.region_index),
    )
