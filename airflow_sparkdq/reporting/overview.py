"""The dataset overview: each dataset's status, derived from its recent runs.

The plugin's overview page and the `status` command both display this model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from airflow_sparkdq.report.schema import STATUSES
from airflow_sparkdq.report.status import FAILED_BATCH_STATUSES
from airflow_sparkdq.reporting.digest import ReportDigest, RunStatus, WaivedCheck, parse_report_digest

MAX_RECENT_RUNS = 30
#: The values of the `status` filter.
DATASET_STATES = (*reversed(STATUSES), "stopped", "overdue")
_WAIVER_EXPIRY_NOTICE_PERIOD = timedelta(days=7)


class ValidationRun(NamedTuple):
    """The validation result of one task instance."""

    dag_id: str | None
    task_id: str | None
    map_index: int
    run_id: str | None
    #: The logical date, or the scheduled time if the run has no logical date.
    time: datetime
    run_status: RunStatus
    #: The full digest, as a dict or a JSON string. It is parsed only for a dataset's latest run.
    raw_digest: ReportDigest | str
    #: The pass of the enclosing loop, or `None` if the task is not in a loop.
    loop_index: int | None = None

    @property
    def task_key(self) -> tuple[str | None, str | None]:
        """The DAG id and the task id."""
        return self.dag_id, self.task_id

    @property
    def task_instance_name(self) -> str:
        """The display name, such as "shop / validate [2]"."""
        name = " / ".join(filter(None, self.task_key))
        return f"{name} [{self.map_index}]" if self.map_index >= 0 else name

    @property
    def needs_attention(self) -> bool:
        """Whether the batch or the task failed."""
        return self.run_status["stopped"] or self.run_status["status"] in FAILED_BATCH_STATUSES

    @property
    def severity_rank(self) -> tuple[bool, int]:
        """A sort key that is greater for a more severe result."""
        return self.needs_attention, STATUSES.index(self.run_status["status"])


@dataclass(frozen=True)
class DatasetStatus:
    """One dataset's row in the overview."""

    name: str
    #: The recent runs, newest first.
    runs: Sequence[ValidationRun]
    #: The digest of the latest run.
    digest: ReportDigest
    #: Whether the DAG has a later run that did not validate this dataset.
    is_overdue: bool
    expiring_waivers: Sequence[WaivedCheck]

    @property
    def latest_run(self) -> ValidationRun:
        """The run that determines the dataset's current status."""
        return self.runs[0]

    @property
    def streak(self) -> list[ValidationRun]:
        """The most recent consecutive runs that have the current status, newest first."""
        current_status = self.digest["status"]
        return list(takewhile(lambda run: run.run_status["status"] == current_status, self.runs))

    @property
    def is_streak_truncated(self) -> bool:
        """Whether the streak spans `MAX_RECENT_RUNS` runs, and so may have started before the oldest loaded run."""
        return len(self.streak) == MAX_RECENT_RUNS

    @property
    def states(self) -> list[str]:
        """The values of `DATASET_STATES` that apply to the dataset."""
        states: list[str] = [self.digest["status"]]
        if self.digest["stopped"]:
            states.append("stopped")
        if self.is_overdue:
            states.append("overdue")
        return states

    @property
    def labels(self) -> list[str]:
        """The states to display. "stopped" is omitted for a failed batch, where it is redundant."""
        is_batch_failed = self.digest["status"] in FAILED_BATCH_STATUSES
        return [state for state in self.states if not (state == "stopped" and is_batch_failed)]

    def matches_filters(self, status: str | None, owner: str | None, tag: str | None) -> bool:
        """Return whether the dataset matches every filter that is not empty or `None`.

        `owner` and `tag` match any check of the dataset, including checks that passed.
        """
        filters = ((status, self.states), (owner, self.digest["owners"]), (tag, self.digest["tags"]))
        return all(filter_value in dataset_values for filter_value, dataset_values in filters if filter_value)

    def to_dict(self) -> dict[str, Any]:
        """Return the dataset's entry in the output of `status --json`."""
        latest_run = self.latest_run
        digest = self.digest
        most_severe_checks = digest["failed"] or digest["warned"]
        return {
            "dataset": self.name,
            "status": digest["status"],
            "stopped": digest["stopped"],
            "overdue": self.is_overdue,
            "logical_date": latest_run.time.isoformat(),
            "checked_at": digest["checked_at"],
            "since": self.streak[-1].time.isoformat(),
            "failed_checks": [check["check_id"] for check in digest["failed"]],
            "warned_checks": [check["check_id"] for check in digest["warned"]],
            "owners": sorted({check["owner"] for check in most_severe_checks if check["owner"]}),
            "quarantined": digest["quarantined"],
            "ending_waivers": list(self.expiring_waivers),
            "dag_id": latest_run.dag_id,
            "task_id": latest_run.task_id,
            "run_id": latest_run.run_id,
            **({} if latest_run.loop_index is None else {"loop_index": latest_run.loop_index}),
            "recent": [run.run_status["status"] for run in self.runs],
        }


def build_overview(
    runs: Sequence[ValidationRun], last_dag_run_times: Mapping[str | None, datetime], now: datetime
) -> list[DatasetStatus]:
    """Return the status of each dataset, most severe first. A dataset whose latest digest is invalid is omitted.

    :param last_dag_run_times: the time of each DAG's latest finished run, by DAG id. It determines `is_overdue`.
    :param now: the current time, which determines `expiring_waivers`.
    """
    expiry_cutoff_date = (now + _WAIVER_EXPIRY_NOTICE_PERIOD).date().isoformat()
    datasets = []
    for (name, _), dataset_runs in sorted(_group_by_dataset(runs).items()):
        recent_runs = _select_recent_runs(dataset_runs)
        latest_run = recent_runs[0]
        digest = parse_report_digest(latest_run.raw_digest)
        if not digest:
            continue
        is_overdue = latest_run.time < last_dag_run_times.get(latest_run.dag_id, latest_run.time)
        expiring_waivers = [waiver for waiver in digest["waivers"] if waiver["until"] <= expiry_cutoff_date]
        datasets.append(DatasetStatus(name, recent_runs, digest, is_overdue, expiring_waivers))
    return sorted(datasets, key=lambda dataset: (dataset.latest_run.severity_rank, dataset.is_overdue), reverse=True)


def collect_filter_choices(datasets: Sequence[DatasetStatus]) -> dict[str, Sequence[str]]:
    """Return the valid values for each parameter of `DatasetStatus.matches_filters`."""
    return {
        "status": DATASET_STATES,
        "owner": sorted({owner for dataset in datasets for owner in dataset.digest["owners"]}),
        "tag": sorted({tag for dataset in datasets for tag in dataset.digest["tags"]}),
    }


def _group_by_dataset(runs: Sequence[ValidationRun]) -> dict[tuple[str, bool], list[ValidationRun]]:
    """Group `runs` by `(name, is_dataset_name)`. A run without a dataset is grouped under its task instance name.

    A run without a dataset is dropped if its task has a later run with one, so that setting `dataset` on a task does
    not leave a stale row in the overview.
    """
    last_named_run_times: dict[tuple[str | None, str | None], datetime] = {}
    for run in runs:
        if run.run_status["dataset"]:
            last_named_run_times[run.task_key] = max(run.time, last_named_run_times.get(run.task_key, run.time))
    runs_by_dataset = defaultdict(list)
    for run in runs:
        dataset_name = run.run_status["dataset"]
        if dataset_name:
            runs_by_dataset[dataset_name, True].append(run)
        elif run.time >= last_named_run_times.get(run.task_key, run.time):
            runs_by_dataset[run.task_instance_name, False].append(run)
    return runs_by_dataset


def _select_recent_runs(runs: Iterable[ValidationRun]) -> list[ValidationRun]:
    """Select one run per logical date, newest first.

    If a task ran several times for a date, its latest run counts. Of several tasks, and of the passes of a loop, the
    most severe result counts.
    """
    newest_first = sorted(runs, key=lambda run: run.time, reverse=True)
    selected_runs = []
    for _, same_date_runs in groupby(newest_first, key=lambda run: run.time):
        in_execution_order = sorted(same_date_runs, key=lambda run: run.run_status["checked_at"])
        latest_run_by_task = {run.task_key: run for run in in_execution_order}
        loop_passes = [
            run
            for run in reversed(in_execution_order)
            if run.loop_index is not None and run.run_id == latest_run_by_task[run.task_key].run_id
        ]
        selected_runs.append(max([*latest_run_by_task.values(), *loop_passes], key=lambda run: run.severity_rank))
    return selected_runs[:MAX_RECENT_RUNS]
