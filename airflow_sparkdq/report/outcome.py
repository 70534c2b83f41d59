"""The outcome of a validation: its final status, whether the task fails, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_sparkdq.report.schema import (
    STATUSES,
    CheckReport,
    FailOn,
    PrimaryMetric,
    Report,
    Status,
    build_synthetic_check_report,
    generate_unique_id,
    validate_fail_on,
)
from airflow_sparkdq.report.status import (
    FAILED_BATCH_STATUSES,
    compute_unwaived_status,
    is_batch_failure,
    is_critical_failure,
)
from airflow_sparkdq.utils.formatting import format_count, format_percent, format_value

DEFAULT_MAX_FAILED_RATIO = 0.5
#: In a smaller batch, a few bad rows can exceed the default ratio by chance.
MIN_ROW_COUNT_FOR_DEFAULT_RATIO = 100


@dataclass(frozen=True)
class FailurePolicy:
    """The arguments of a task that decide whether a result fails it.

    :raises ValueError: if `fail_on` or `max_failed_ratio` is invalid.
    """

    #: The mildest status that fails the task. `None` fails it on a failed batch and on unhandled failed rows.
    fail_on: FailOn | None = None
    #: The share of failed rows above which the batch fails. `None` means `DEFAULT_MAX_FAILED_RATIO`.
    max_failed_ratio: float | None = None
    #: Whether failed rows are removed before the next task reads the data.
    has_valid_output: bool = False

    def __post_init__(self) -> None:
        validate_fail_on(self.fail_on)
        if self.max_failed_ratio is not None and not 0 <= self.max_failed_ratio <= 1:
            raise ValueError(f"max_failed_ratio must be between 0 and 1, not {self.max_failed_ratio!r}")


@dataclass(frozen=True)
class BatchMetrics:
    """The facts about a batch that `FailurePolicy` needs and a report does not store."""

    row_count: int
    #: The rows that a critical check without a waiver flagged.
    unwaived_failure_count: int
    #: Of those, the rows that a check without `max-failed-rows` or `max-failed-ratio` flagged.
    unhandled_failure_count: int
    #: Whether a row count check of the suite decides the result of an empty batch.
    has_empty_batch_check: bool


@dataclass(frozen=True)
class ValidationOutcome:
    """What a task concludes from a validation result."""

    #: `passed`, `warned`, `rows_failed`, `failed` or `error`.
    status: Status
    #: Whether the task fails.
    stopped: bool
    #: Why, if the checks' results alone do not explain `status` and `stopped`.
    reason: str | None = None
    #: The report entries that the policy adds: `empty-batch` or `max-failed-ratio`.
    added_checks: Sequence[CheckReport] = field(default=(), repr=False)


def decide_outcome(report: Report, policy: FailurePolicy, metrics: BatchMetrics | None = None) -> ValidationOutcome:
    """Decide the outcome of a validation. Operators, the gate, the command line and the library all call this.

    :param report: the results of the checks.
    :param metrics: `None` for another task's report, to which only `policy.fail_on` applies.
    """
    status = report["status"]
    added_checks = []
    if metrics and not metrics.row_count and not metrics.has_empty_batch_check:
        added_checks.append(_build_empty_batch_warning(report))
        status = max(status, "warned", key=STATUSES.index)
    if metrics and status == "rows_failed":
        ratio_failure = _find_ratio_failure(report, metrics, policy.max_failed_ratio)
        if ratio_failure:
            added_checks.append(ratio_failure)
            status = "failed"
        elif metrics.unhandled_failure_count and not (policy.has_valid_output or policy.fail_on):
            return ValidationOutcome(status, True, _format_unhandled_rows_reason(report, metrics))

    checks = [*report["checks"], *added_checks]
    fail_on = policy.fail_on or "failed"
    unwaived_status = compute_unwaived_status(status, checks)
    stopped = STATUSES.index(unwaived_status) >= STATUSES.index("error" if fail_on == "never" else fail_on)
    reasons = []
    has_batch_failure = any(check["severity"] == "critical" and is_batch_failure(check) for check in checks)
    if status == "failed" and not report["summary"]["passed_records"] and not has_batch_failure:
        reasons.append("Every row was flagged, so the batch failed.")
    if stopped != (status in FAILED_BATCH_STATUSES):
        reasons.append(f"fail_on is {fail_on!r}, so the task {'fails' if stopped else 'does not fail'}.")
    return ValidationOutcome(status, stopped, " ".join(reasons) or None, added_checks)


def decide_timeout_outcome(last_report: Report, *, is_skipped: bool) -> ValidationOutcome:
    """Decide the outcome of a gate that timed out, which fails the batch whatever `fail_on` says.

    :param is_skipped: whether the gate is skipped instead of failed.
    """
    status = max(last_report["status"], "failed", key=STATUSES.index)
    return ValidationOutcome(status, not is_skipped, "The gate timed out.")


def apply_outcome(report: Report, outcome: ValidationOutcome) -> Report:
    """Return a copy of `report` with the fields and the added checks of `outcome`."""
    return {
        **report,
        "status": outcome.status,
        "stopped": outcome.stopped,
        "reason": outcome.reason,
        "checks": [*report["checks"], *outcome.added_checks],
    }


def _build_policy_entry(report: Report, name: str, expected: str, found: str, metric: PrimaryMetric) -> CheckReport:
    entry = build_synthetic_check_report(name, "failed", expected, found)
    entry["check_id"] = generate_unique_id(name, {check["check_id"] for check in report["checks"]})
    entry["figure"] = metric
    entry["metrics"] = {metric["name"]: metric["value"]}
    return entry


def _build_empty_batch_warning(report: Report) -> CheckReport:
    found = "no rows: the batch is empty. Add a row-count-min-check to fail on that, or with min-count 0 to accept it"
    metric = PrimaryMetric(name="actual_row_count", value=0)
    entry = _build_policy_entry(report, "empty-batch", "some rows", found, metric)
    entry["severity"] = "warning"
    return entry


def _find_ratio_failure(report: Report, metrics: BatchMetrics, max_failed_ratio: float | None) -> CheckReport | None:
    """Return the entry `max-failed-ratio` if too many rows failed."""
    if max_failed_ratio is not None:
        failed_count = metrics.unwaived_failure_count
    elif metrics.row_count >= MIN_ROW_COUNT_FOR_DEFAULT_RATIO:
        failed_count = metrics.unhandled_failure_count
        max_failed_ratio = DEFAULT_MAX_FAILED_RATIO
    else:
        return None
    failed_ratio = failed_count / metrics.row_count
    if failed_ratio <= max_failed_ratio:
        return None
    expected = f"at most {format_percent(max_failed_ratio)} of the rows to fail"
    found = (
        f"{failed_count:,} of {format_count(metrics.row_count, 'row')} fail ({format_percent(failed_ratio)}), "
        "over the task's max_failed_ratio"
    )
    metric = PrimaryMetric(name="failed_ratio", value=failed_ratio)
    entry = _build_policy_entry(report, "max-failed-ratio", expected, found, metric)
    entry["parameters"] = {"max_failed_ratio": max_failed_ratio}
    entry["metrics"] = {"failed_rows": failed_count, **entry["metrics"]}
    return entry


def _format_unhandled_rows_reason(report: Report, metrics: BatchMetrics) -> str:
    unlimited_check_ids = [
        check["check_id"]
        for check in report["checks"]
        if is_critical_failure(check) and "over_limit" not in check["metrics"]
    ]
    return (
        f"Critical checks flagged {format_count(metrics.unhandled_failure_count, 'row')}, which the next task would "
        "read. Set a `valid` output (--valid), which excludes them; or set a limit (`max-failed-rows` or "
        f"`max-failed-ratio`) on each check that flagged rows ({format_value(unlimited_check_ids)}); or accept them "
        'with `fail_on="failed"` (--fail-on failed).'
    )
