"""The extra link from a task instance to its "Data quality" tab."""

from typing import Any
from urllib.parse import quote, urlencode

from airflow_sparkdq.airflow_utils.version_compat import AIRFLOW_VERSION, BaseOperatorLink, conf

TAB_ROUTE = "data-quality"


class DataQualityLink(BaseOperatorLink):
    """A link to the report of a task instance in Airflow's UI."""

    name = "Data quality"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        """Return the URL of the "Data quality" tab.

        :param operator: the task, which is not used.
        :param ti_key: the key of the task instance.
        """
        base_url = (conf.get("api", "base_url", fallback="") or "").rstrip("/")
        dag_id, run_id, task_id = (quote(part, safe="") for part in (ti_key.dag_id, ti_key.run_id, ti_key.task_id))
        task_url = f"{base_url}/dags/{dag_id}/runs/{run_id}/tasks/{task_id}"
        if ti_key.map_index is not None and ti_key.map_index >= 0:
            task_url += f"/mapped/{ti_key.map_index}"
        tab_url = f"{task_url}/plugin/{TAB_ROUTE}"
        # Airflow passes the running task instance. The UI needs its region to select one pass of a loop.
        if getattr(ti_key, "loop", None) is not None:
            tab_url += "?" + urlencode({"region_id": ti_key.region_id, "region_index": ti_key.region_index})
        return tab_url


OPERATOR_EXTRA_LINKS = (DataQualityLink(),) if AIRFLOW_VERSION >= (3, 1) else ()
