"""The library-independent rules of the benchmark, and the adapters that run them with this package.

Every adapter returns its results by rule name: the failed row count of a row rule, or whether an aggregate rule passed.
"""

import uuid
from dataclasses import dataclass

from benchmarks.datasets import COUNTRIES, STATUSES, WIDE_COLUMN_COUNT


@dataclass(frozen=True, eq=False)
class Rule:
    """A constraint on `column`. Depending on `kind`, `argument` is a bound, a pair of bounds, a list or a pattern."""

    kind: str
    column: str = ""
    argument: object = None

    @property
    def name(self):
        return f"{self.kind}-{self.column}"

    @property
    def is_aggregate(self):
        return self.kind in ("rows", "complete", "unique", "distinct", "foreign")


ROW_RULES = [
    *(Rule("not_null", column) for column in ("order_id", "customer_id", "email", "name", "amount", "created_at")),
    Rule("min", "amount", 0),
    Rule("max", "amount", 1000),
    Rule("between", "quantity", (1, 20)),
    Rule("between", "score", (0, 1)),
    Rule("min", "discount", 0),
    Rule("in", "status", STATUSES),
    Rule("in", "country", COUNTRIES),
    Rule("not_in", "status", ["DELETED", "TEST"]),
    Rule("regex", "email", r"^[^@]+@[^@]+\.[a-z]+$"),
    Rule("regex", "sku", r"^SKU-[0-9]{6}$"),
    Rule("length", "email", (8, 60)),
    Rule("dates", "order_date", ("2023-01-01", "2024-11-29")),
    Rule("less", "discount", "amount"),
    Rule("less", "order_date", "ship_date"),
]


def build_base_rules(key_column):
    """Build the base suite: `ROW_RULES` and nine aggregate rules, one of which requires `key_column` to be unique."""
    return [
        *ROW_RULES,
        Rule("rows", "few", (1, 10**10)),
        Rule("rows", "many", (1000, 10**9)),
        *(Rule("complete", column, 0.99) for column in ("name", "email", "status", "sku")),
        Rule("unique", key_column),
        Rule("distinct", "customer_id", 0.001),
        Rule("foreign", "customer_id"),
    ]


BASE_RULES = build_base_rules("order_id")


def build_wide_rules():
    """Build five row rules for each column of the wide table."""
    arguments_by_kind = {"not_null": None, "min": 0, "max": 999, "between": (-1, 2000), "not_in": [-5, -7]}
    return [
        Rule(kind, f"c{index}", argument)
        for kind, argument in arguments_by_kind.items()
        for index in range(WIDE_COLUMN_COUNT)
    ]


def to_check_configs(rules):
    """Convert `rules` to check dictionaries, which both this package and SparkDQ accept."""
    return [_to_check_config(rule) for rule in rules]


def _to_check_config(rule):
    column = rule.column
    argument = rule.argument
    lower_bound, upper_bound = argument if isinstance(argument, tuple) else (argument, argument)
    inclusive_range = {"min-value": lower_bound, "max-value": upper_bound, "inclusive": [True, True]}
    checks_by_kind = {
        "not_null": ("null-check", {"columns": [column]}),
        "min": ("numeric-min-check", {"columns": [column], "min-value": lower_bound, "inclusive": True}),
        "max": ("numeric-max-check", {"columns": [column], "max-value": upper_bound, "inclusive": True}),
        "between": ("numeric-between-check", {"columns": [column], **inclusive_range}),
        "dates": ("date-between-check", {"columns": [column], **inclusive_range}),
        "in": ("is-contained-in-check", {"allowed-values": {column: argument}}),
        "not_in": ("is-not-contained-in-check", {"forbidden-values": {column: argument}}),
        "regex": ("regex-match-check", {"column": column, "pattern": argument}),
        "length": (
            "string-length-between-check",
            {"column": column, "min-length": lower_bound, "max-length": upper_bound},
        ),
        "less": ("column-less-than-check", {"column": column, "limit": argument}),
        "rows": ("row-count-between-check", {"min-count": lower_bound, "max-count": upper_bound}),
        "complete": ("completeness-ratio-check", {"column": column, "min-ratio": argument}),
        "unique": ("unique-rows-check", {"subset-columns": [column]}),
        "distinct": ("distinct-ratio-check", {"column": column, "min-ratio": argument}),
        "foreign": (
            "foreign-key-check",
            {"column": column, "reference-dataset": "customers", "reference-column": column},
        ),
    }
    check_name, parameters = checks_by_kind[rule.kind]
    return {"check": check_name, "check-id": rule.name, **parameters}


def run_engine(df, customers_df, rules):
    """Run `rules` on a DataFrame with this package's library API."""
    from airflow_sparkdq.engine import BatchDQEngine
    from airflow_sparkdq.management import CheckSet

    check_set = CheckSet()
    check_set.add_checks_from_dicts(to_check_configs(rules))
    return extract_results(BatchDQEngine(check_set).run_batch(df, {"customers": customers_df}).report())


def run_job(source, customers_path, rules, **job_arguments):
    """Run `rules` as a complete job, as an Airflow task does."""
    from airflow_sparkdq.job.config import JobConfig
    from airflow_sparkdq.job.runner import run_validation

    job_config = JobConfig.from_arguments(
        source=source, checks=to_check_configs(rules), references={"customers": customers_path}, **job_arguments
    )
    return extract_results(run_validation(job_config, create_invocation(), store=None))


def create_invocation():
    """Return the first try of a new batch."""
    from airflow_sparkdq.job.invocation import InvocationContext
    from airflow_sparkdq.report.schema import EMPTY_RUN_REPORT

    return InvocationContext(EMPTY_RUN_REPORT | {"run_id": uuid.uuid4().hex})


def extract_results(report):
    """Return the results by rule name from a report of this package, and the total under the key `failed rows`."""
    results = {
        check["check_id"]: check["metrics"].get("failed_rows", check["outcome"] == "passed")
        for check in report["checks"]
    }
    return results | {"failed rows": report["summary"]["failed_records"]}
