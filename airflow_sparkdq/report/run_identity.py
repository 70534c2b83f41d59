"""The keys, partition values and path segments that identify the rows and reports of one run.

Outputs and report stores contain these values, so the way they are computed must not change.
"""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from urllib.parse import quote

from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.report.schema import RunReport
from airflow_sparkdq.utils.hashing import compute_digest

#: The partition columns that identify a task instance.
RUN_COLUMNS = ("dq_dag", "dq_task", "dq_run", "dq_map")

_SAFE_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,99}")
_MAX_SEGMENT_LENGTH = 200
#: No dataset key ends with this pattern: only a hexadecimal digest can follow its "~".
_LOOP_SUFFIX_PATTERN = re.compile(r"~loop-(\d+)\Z")


def normalize_dataset_name(dataset: object) -> str | None:
    """Convert the argument `dataset` to a string that JSON and XCom can store. `None` is returned unchanged.

    :raises JobError: if `dataset` is blank, or is a collection.
    """
    if dataset is None:
        return None
    if isinstance(dataset, Collection) and not isinstance(dataset, str):
        raise JobError(f"`dataset` must be a name, not a {type(dataset).__name__}. Pass the data itself as `source`.")
    name = str(dataset).encode(errors="backslashreplace").decode().replace("\0", "\\0")
    if not name.strip():
        raise JobError("`dataset` is empty. If it is a template, check that it does not render to an empty string.")
    return name


def build_dataset_key(name: str) -> str:
    """Return a form of a dataset name that is safe as a directory name or partition value, and is never a map index."""
    if _SAFE_NAME_PATTERN.fullmatch(name):
        return name
    readable_prefix = re.sub(r"[^A-Za-z0-9]+", "_", name)[:60]
    return f"{readable_prefix}~{compute_digest(name)}"


def build_run_partition(run: RunReport, dataset: str | None = None) -> dict[str, str]:
    """Return the value of each of `RUN_COLUMNS` for `run`.

    Outside Airflow, a run without a `run_id` gets a new id on each call. In a loop, `dq_map` ends with
    `~loop-<index>`, because all passes have the same map index.

    :param dataset: the dataset name. If it is set, its key replaces the map index in `dq_map`.
    """
    dag_id = run["dag_id"] or "cli"
    task_id = run["task_id"] or "run"
    run_id = run["run_id"] or f"{datetime.now(UTC):cli__%Y%m%dT%H%M%S.%f}"
    map_key = build_dataset_key(dataset) if dataset else str(run["map_index"])
    if "loop_index" in run:
        map_key += f"~loop-{run['loop_index']}"
    return dict(zip(RUN_COLUMNS, (dag_id, task_id, run_id, map_key), strict=True))


def remove_loop_suffix(map_key: str) -> str:
    """Return the part of a `dq_map` value that all passes of a loop share: the map index or the dataset key."""
    return _LOOP_SUFFIX_PATTERN.sub("", map_key)


def parse_loop_index(map_key: str) -> int | None:
    """Return the loop index in a `dq_map` value, or `None` if it has none."""
    match = _LOOP_SUFFIX_PATTERN.search(map_key)
    return int(match[1]) if match else None


def get_batch_period(run: RunReport, *, is_airflow: bool) -> str | None:
    """Return the value that distinguishes the batch of `run` from the other batches of its task.

    A DAG run that is deleted and recreated has a new run id, but the same logical date or partition key.

    :param is_airflow: whether `run` is an Airflow task instance. Elsewhere the caller chooses the run id, and several
        batches can have the same logical date.
    :returns: `None` if `run` has no value that identifies its batch.
    """
    if is_airflow and run["logical_date"]:
        return f"date:{datetime.fromisoformat(run['logical_date']).astimezone(UTC).isoformat()}"
    if is_airflow and run.get("partition_key"):
        return f"partition:{run['partition_key']}"
    return run["run_id"]


def compute_run_key(role: str, partition: dict[str, str]) -> str:
    """Return the key of the rows of a task instance in an output. It is the same for every attempt.

    The names of stored files contain this key.

    :param role: `VALID_ROLE` or `QUARANTINE_ROLE`.
    :param partition: the result of `build_run_partition`. The order of its keys affects the result.
    """
    return compute_digest(repr([role, partition]))


def encode_path_segment(text: str) -> str:
    """Percent-encode `text` as one path segment. A segment that is too long is truncated and ends with a digest."""
    encoded_text = quote(text, safe="")
    if len(encoded_text) <= _MAX_SEGMENT_LENGTH:
        return encoded_text
    # Cutting before the last "%" ensures that no escape sequence is split.
    prefix = encoded_text[: _MAX_SEGMENT_LENGTH - 20].rsplit("%", 1)[0]
    return f"{prefix}-{compute_digest(text)}"


def format_run_partition_path(run_partition: Mapping[str, str]) -> str:
    """Return the relative directory of `run_partition`, such as `dq_dag=a/dq_task=b/dq_run=c/dq_map=-1`."""
    return "/".join(f"{name}={encode_path_segment(value)}" for name, value in run_partition.items())
