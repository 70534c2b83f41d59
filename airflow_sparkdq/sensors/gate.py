"""`SparkDQGateSensor`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from airflow_sparkdq.airflow_utils.version_compat import (
    AirflowFailException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    BaseSensorOperator,
)
from airflow_sparkdq.exceptions import JobError, SourceNotReadyError
from airflow_sparkdq.operators.branch import set_upstream_validation
from airflow_sparkdq.operators.templating import to_template_value
from airflow_sparkdq.operators.validate import BaseValidationOperator
from airflow_sparkdq.utils.name_suggestions import suggest_name

if TYPE_CHECKING:
    from airflow_sparkdq.job.config import JobConfig
    from airflow_sparkdq.report.schema import Report, RunReport


class SparkDQGateSensor(BaseValidationOperator, BaseSensorOperator):
    """Waits for data or for a report, and then fails or succeeds on its result.

    It takes exactly one of `source`, `validation` and `report_file`. With `source` it also takes every argument of
    `SparkDQOperator` except `valid` and `quarantine`.

    :param source: the rows to check. The gate waits while they are absent or being written. (templated)
    :param checks: the checks for `source`, in any form that `SparkDQOperator` takes. (paths are templated)
    :param wait_for: the ids of checks whose failure makes the gate wait instead of fail.
    :param validation: an upstream validation task or its id. The gate reads its report, and starts no Spark.
    :param report_file: the path at which another job writes this run's report. (templated)
    :param fail_on: the mildest status that fails the gate. The default is `failed` with `source`, and otherwise the
        report's own `stopped`.
    :param mode: the sensor's mode, `reschedule` or `poke`.
    :raises ValueError: if the arguments do not go together.
    """

    template_fields: Sequence[str] = (*BaseValidationOperator.template_fields, "report_file")

    def __init__(
        self,
        *,
        source: Any = None,
        checks: Any = None,
        wait_for: Sequence[str] = (),
        validation: Any = None,
        report_file: Any = None,
        mode: str = "reschedule",
        **kwargs: Any,
    ) -> None:
        if sum(argument is not None for argument in (source, validation, report_file)) != 1:
            raise ValueError("The gate takes exactly one of source, validation and report_file.")
        if (source is None) != (checks is None) or (wait_for and source is None):
            raise ValueError("`source` needs `checks`, and `checks` and `wait_for` need `source`.")
        if source is None and kwargs.get("max_failed_ratio") is not None:
            raise ValueError("`max_failed_ratio` needs `source`. Set it on the task that checks the rows.")
        if validation is not None:
            kwargs.setdefault("trigger_rule", "all_done")
        super().__init__(source=source, checks=checks, mode=mode, **kwargs)
        self.wait_for = [wait_for] if isinstance(wait_for, str) else list(wait_for)
        self.validation = None if validation is None else set_upstream_validation(self, validation)
        self.report_file = to_template_value(report_file)
        self._unrendered_report_file = str(self.report_file)
        self._last_poke_result: Report | BaseException | None = None

    def poke(self, context: Any) -> bool:
        """Check once, and return whether the wait is over.

        This raises nothing, because `soft_fail` and similar options would turn an exception into a skip or a wait.
        """
        from airflow_sparkdq.job.invocation import list_awaited_failures

        try:
            if self.source is None:
                report = self._evaluate_external_reports(context)
            else:
                report = self._run_validation(context, wait_for_source=True, awaited_check_ids=self.wait_for)
        except SourceNotReadyError as error:
            self.log.info("Not yet: %s", error)
            self._last_poke_result = error
            return False
        except (Exception, AirflowTaskTimeout) as error:
            self._last_poke_result = error
            return True
        self._last_poke_result = report
        awaited_failures = list_awaited_failures(report, self.wait_for)
        for check in awaited_failures:
            self.log.info("Not yet: %s: %s", check["check_id"], check["message"])
        return not awaited_failures

    def execute(self, context: Any) -> Report:
        """Wait as any sensor does, and then publish the result, which no sensor option can soften.

        :returns: the report, which Airflow pushes as `return_value`.
        :raises AirflowFailException: if the data fails, on a timeout, or on an error that a retry cannot fix.
        :raises AirflowSkipException: with `soft_fail` or `never_fail`, if the source never arrived.
        """
        self._last_poke_result = None
        try:
            super().execute(context)
        except (AirflowSensorTimeout, AirflowSkipException) as timeout_error:
            self._handle_timeout(context, timeout_error)
        result = self._last_poke_result
        assert result
        report = self._handle_error(context, result) if isinstance(result, BaseException) else result
        return self._finalize_task(context, report)

    @property
    def _is_report_original(self) -> bool:
        return not self.validation

    def _build_job_arguments(self, context: Any) -> dict[str, Any]:
        # The gate has no `valid` output that could handle failed rows, so they do not fail it by default.
        return super()._build_job_arguments(context) | {"fail_on": self.fail_on or "failed"}

    def _build_config(self, context: Any) -> JobConfig:
        config = super()._build_config(context)
        check_ids = [check.check_id for check in config.checks.get_all()]
        for check_id in self.wait_for:
            if check_id not in check_ids:
                raise JobError(f"wait_for names no check {check_id!r}; {suggest_name(check_id, check_ids)}")
        return config

    def _evaluate_external_reports(self, context: Any) -> Report:
        """Return the worst report as the gate's own. Without `fail_on`, the gate fails if that report's task did."""
        from airflow_sparkdq.airflow_utils.task_context import pull_upstream_reports
        from airflow_sparkdq.report.outcome import FailurePolicy, apply_outcome, decide_outcome
        from airflow_sparkdq.report.status import has_task_failed

        self._register_dataset_name(context)
        if self.validation:
            reports = pull_upstream_reports(context, self.validation)
        else:
            reports = [self._read_report_file(context)]
        if self.fail_on:
            worst_report = reports[0]
            report = apply_outcome(worst_report, decide_outcome(worst_report, FailurePolicy(self.fail_on)))
        else:
            report = max(reports, key=has_task_failed)
        report = {**report, "stopped": has_task_failed(report), "dataset": self._dataset_name or report["dataset"]}
        self._save_report(context, report)
        return report

    def _read_report_file(self, context: Any) -> Report:
        from airflow_sparkdq.airflow_utils.paths import to_object_storage_path
        from airflow_sparkdq.airflow_utils.task_context import build_run_report
        from airflow_sparkdq.reporting.files import read_report

        path = to_object_storage_path(self.report_file)
        try:
            report = read_report(path)
        except FileNotFoundError:
            raise SourceNotReadyError(f"{path} does not exist") from None
        current_run = build_run_report(context)
        report_run_id = report["run"]["run_id"]
        report_dag_id = report["run"]["dag_id"]
        if report_run_id not in (None, current_run["run_id"]) or report_dag_id not in (None, current_run["dag_id"]):
            raise SourceNotReadyError(f"{path} is the report of the run {report_run_id}")
        if report_run_id is None and str(self.report_file) == self._unrendered_report_file:
            raise SourceNotReadyError(f"{path} names no run, and every run has this path. Pass --run-id to the job.")
        if "loop_index" in current_run:
            self._require_current_pass(report, current_run, path)
        return report

    def _require_current_pass(self, report: Report, current_run: RunReport, path: object) -> None:
        """Raise if `report` can be from another pass of the gate's loop, since all passes have the same run id."""
        report_loop_index = report["run"].get("loop_index")
        if report_loop_index not in (None, current_run["loop_index"]):
            raise SourceNotReadyError(f"{path} is the report of pass {report_loop_index}")
        # A mapped gate receives its arguments already resolved, so their origin is unknown.
        is_path_per_pass = current_run["map_index"] >= 0 or re.search(
            r"\{[{%].*(loop|xcom)", self._unrendered_report_file
        )
        if report_loop_index is None and not is_path_per_pass:
            raise JobError(
                f"`report_file` {self._unrendered_report_file!r} is the same in every pass of the loop, so the gate "
                "could read the report of an earlier pass. Add {{ loop.index }} to the path."
            )

    def _save_report(self, context: Any, report: Report) -> None:
        store = self._create_report_store(context)
        if store:
            store.save(report)

    def _handle_timeout(self, context: Any, timeout_error: Exception) -> NoReturn:
        from airflow_sparkdq.airflow_utils.task_context import build_run_report
        from airflow_sparkdq.report.outcome import apply_outcome, decide_timeout_outcome
        from airflow_sparkdq.report.schema import build_error_report
        from airflow_sparkdq.reporting.text import failure_text

        result = self._last_poke_result
        if isinstance(result, dict):
            report = result
        else:
            expected = f"data within {self.timeout:g} s"
            report = build_error_report("arrival", expected, str(result), build_run_report(context))
        # The subclass `SourceUnfinishedError` means that data did arrive.
        has_never_arrived = type(result) is SourceNotReadyError and not self.report_file
        is_skipped = has_never_arrived and (self.soft_fail or self.never_fail)
        report = apply_outcome(report, decide_timeout_outcome(report, is_skipped=is_skipped))
        report["dataset"] = self._dataset_name
        try:
            self._save_report(context, report)
        except Exception as error:
            report = self._handle_error(context, error)
        self._publish_report(context, report)
        if is_skipped:
            raise AirflowSkipException(f"The source never came: {result}") from timeout_error
        raise AirflowFailException(failure_text(report)) from timeout_error
