"""`SparkDQOperator`, and the base class that it shares with the gate."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_sparkdq.airflow_utils.version_compat import AirflowTaskTimeout, conf
from airflow_sparkdq.operators.base import BaseSparkDQOperator
from airflow_sparkdq.operators.templating import to_output_template, to_template_value, unwrap_verbatim
from airflow_sparkdq.report.schema import validate_fail_on

if TYPE_CHECKING:
    from airflow_sparkdq.job.cancellation import CancellationToken
    from airflow_sparkdq.job.config import JobConfig
    from airflow_sparkdq.job.runner import JobExecutor
    from airflow_sparkdq.report.schema import FailOn, Report
    from airflow_sparkdq.reporting.store import ReportStore


class BaseValidationOperator(BaseSparkDQOperator):
    """Validates a source, and adds the report to the dataset's history. `SparkDQOperator` documents the arguments."""

    template_fields: Sequence[str] = (*BaseSparkDQOperator.template_fields, "source", "report_store")

    def __init__(
        self,
        *,
        source: Any = None,
        fail_on: FailOn | None = None,
        max_failed_ratio: float | None = None,
        report_store: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        validate_fail_on(fail_on)
        self.source = to_template_value(source)
        self.fail_on = fail_on
        self.max_failed_ratio = max_failed_ratio
        self.report_store = to_template_value(report_store)

    @property
    def _is_report_original(self) -> bool:
        """Whether this task stores its report and adds it to the overview, because no other task has done so."""
        return True

    @property
    def _report_store_root(self) -> Any:
        return conf.get("sparkdq", "report_store", fallback="") if self.report_store is None else self.report_store

    def _run_validation(
        self, context: Any, *, wait_for_source: bool = False, awaited_check_ids: Collection[str] = ()
    ) -> Report:
        from airflow_sparkdq.airflow_utils.task_context import build_run_report, get_run_time
        from airflow_sparkdq.job.invocation import InvocationContext
        from airflow_sparkdq.job.runner import run_validation

        cancellation_token = self._start_run(context)
        config = self._build_config(context)
        invocation = InvocationContext(
            run=build_run_report(context),
            scheduled_time=get_run_time(context),
            wait_for_source=wait_for_source,
            awaited_check_ids=awaited_check_ids,
        )
        store = self._create_report_store(context)
        return run_validation(config, invocation, store, self._create_executor(cancellation_token))

    def _build_config(self, context: Any) -> JobConfig:
        from airflow_sparkdq.airflow_utils.paths import open_dag_directory
        from airflow_sparkdq.job.config import JobConfig

        with open_dag_directory(context["dag"]) as dag_directory:
            config = JobConfig.from_arguments(dag_directory, **self._build_job_arguments(context))
        self._register_config(config)
        return config

    def _build_job_arguments(self, context: Any) -> dict[str, Any]:
        from airflow_sparkdq.airflow_utils.jdbc_connections import resolve_jdbc_connection

        return super()._build_job_arguments(context) | {
            "source": resolve_jdbc_connection(unwrap_verbatim(self.source)),
            "fail_on": self.fail_on,
            "max_failed_ratio": self.max_failed_ratio,
        }

    def _create_executor(self, cancellation_token: CancellationToken) -> JobExecutor:
        from airflow_sparkdq.job.runner import execute_job

        return partial(execute_job, cancellation_token=cancellation_token)

    def _create_report_store(self, context: Any) -> ReportStore | None:
        from airflow_sparkdq.airflow_utils.paths import to_object_storage_path
        from airflow_sparkdq.airflow_utils.task_context import build_run_report, get_run_time
        from airflow_sparkdq.reporting.store import ReportStore

        root = self._report_store_root
        if not root or not self._is_report_original:
            return None
        dataset = self._dataset_name if self._is_dataset_name_unique else None
        run = build_run_report(context)
        return ReportStore(to_object_storage_path(root), run, get_run_time(context), dataset, is_airflow=True)

    def _record_error(self, context: Any, error: BaseException) -> Report:
        from airflow_sparkdq.job.runner import save_error_report

        report = super()._record_error(context, error)
        try:
            store = self._create_report_store(context)
        except Exception as store_error:  # It must not hide the first error.
            self.log.warning("The report of the error was not saved: %s", store_error)
            return report
        if store:
            save_error_report(store, report, error)
        return report

    def _publish_report(self, context: Any, report: Report, *, is_returned: bool = False) -> None:
        from airflow_sparkdq.operators.result_publisher import push_report_digest
        from airflow_sparkdq.utils.redaction import redact_url_secrets

        super()._publish_report(context, report, is_returned=is_returned)
        if self._is_report_original:
            root = self._report_store_root
            push_report_digest(context, report, redact_url_secrets(str(root)) if root else None)


class SparkDQOperator(BaseValidationOperator):
    """Validates a source, writes its rows to `valid` and `quarantine`, pushes the report, and then fails or succeeds.

    :param source: the rows to check: a path; a mapping with `path`, `table`, `sql` or `jdbc`; or a function that takes
        the `SparkSession` and returns a DataFrame. (templated)
    :param checks: a suite file, a data contract or a directory, relative to the DAG file; a `CheckSet`; or a list of
        those, dictionaries and config objects. (paths are templated)
    :param valid: the output for rows that pass: a mapping with `path` or `table`, and a `mode`. (templated)
    :param quarantine: the output for rows that fail, or `False` to discard them. `valid` requires it. (templated)
    :param dataset: a name for the data. It identifies the history and, in a mapped task, the rows in the outputs.
        (templated)
    :param references: other datasets that checks use, by name, each in a form of `source`. (templated)
    :param variables: the values of `${name}` in the checks, and in a source's `sql` and `where`. (templated)
    :param fail_on: the mildest status that fails the task: `warned`, `rows_failed`, `failed` or `never`. By default a
        failed batch fails it, and so do failed rows that neither `valid` nor a check's limit handles.
    :param max_failed_ratio: the share of failed rows above which the batch fails. By default it is one half, for
        batches of at least 100 rows.
    :param samples: the maximum number of failing rows that the report shows for each check.
    :param sample_columns: columns to show in samples, in addition to the checked columns and the suite's `key`.
    :param report_store: the directory or URL of stored reports. The default is `[sparkdq] report_store`. (templated)
    :param conn_id: a `spark` or `spark_connect` connection. By default Spark runs on the worker. (templated)
    :param s3_conn_id: an AWS connection for `s3a://` paths. (templated)
    :param engine: the embedded engine, `spark` or `sail`.
    :param spark_conf: Spark configuration properties. (templated)
    :param debug: whether to log the generated SQL, each query's duration, the causes of errors and Spark's log. This
        output can contain row values.
    """

    template_fields: Sequence[str] = (*BaseValidationOperator.template_fields, "valid", "quarantine")

    def __init__(self, *, source: Any, checks: Any, valid: Any = None, quarantine: Any = None, **kwargs: Any) -> None:
        super().__init__(source=source, checks=checks, **kwargs)
        self.valid = to_output_template(valid)
        self.quarantine = to_output_template(quarantine)

    def execute(self, context: Any) -> Report:
        """Run the validation.

        :returns: the report, which Airflow pushes as `return_value`.
        :raises AirflowFailException: if the data fails, or on an error that a retry cannot fix.
        """
        try:
            report = self._run_validation(context)
        except (Exception, AirflowTaskTimeout) as error:
            report = self._handle_error(context, error)
        return self._finalize_task(context, report)

    def _build_job_arguments(self, context: Any) -> dict[str, Any]:
        return super()._build_job_arguments(context) | {"valid": self.valid, "quarantine": self.quarantine}
