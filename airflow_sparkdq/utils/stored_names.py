"""Strings that outputs store, verbatim or hashed. Changing a value breaks reruns and releases of stored rows."""

#: The roles of a job's outputs. A run key is a hash of the role and the run partition.
VALID_ROLE = "valid"
QUARANTINE_ROLE = "quarantine"

#: Templates for the keys of the marks that 0.2.0 stored with an output, as hashes.
APPENDED_PROPERTY_KEY = "appended {run_key}"
SOURCE_PROPERTY_KEY = "source of {run_key}"
COLUMN_TYPE_PROPERTY_KEY = "type of {column_name}"

#: The value of `_dq_errors.check` for each built-in check, by its name in YAML.
STORED_CHECK_NAMES = {
    "anomaly-check": "AnomalyCheck",
    "column-count-check": "ColumnCountCheck",
    "column-greater-than-check": "ColumnGreaterThanCheck",
    "column-less-than-check": "ColumnLessThanCheck",
    "column-presence-check": "ColumnPresenceCheck",
    "columns-are-complete-check": "ColumnsAreCompleteCheck",
    "completeness-ratio-check": "CompletenessRatioCheck",
    "contains-values-check": "ContainsValuesCheck",
    "dataset-match-check": "DatasetMatchCheck",
    "date-between-check": "DateBetweenCheck",
    "date-max-check": "DateMaxCheck",
    "date-min-check": "DateMinCheck",
    "distinct-ratio-check": "DistinctRatioCheck",
    "distribution-check": "DistributionCheck",
    "exactly-one-not-null-check": "ExactlyOneNotNullCheck",
    "foreign-key-check": "ForeignKeyCheck",
    "format-check": "FormatCheck",
    "freshness-check": "FreshnessCheck",
    "is-contained-in-check": "IsContainedInCheck",
    "is-not-contained-in-check": "IsNotContainedInCheck",
    "json-schema-check": "JsonSchemaCheck",
    "most-common-value-check": "MostCommonValueCheck",
    "no-gaps-check": "NoGapsCheck",
    "not-blank-check": "NotBlankCheck",
    "not-in-future-check": "NotInFutureCheck",
    "not-null-check": "NotNullCheck",
    "null-check": "NullCheck",
    "numeric-between-check": "NumericBetweenCheck",
    "numeric-max-check": "NumericMaxCheck",
    "numeric-min-check": "NumericMinCheck",
    "outlier-check": "OutlierCheck",
    "reconciliation-check": "ReconciliationCheck",
    "reference-check": "ReferenceCheck",
    "regex-match-check": "RegexMatchCheck",
    "row-count-between-check": "RowCountBetweenCheck",
    "row-count-exact-check": "RowCountExactCheck",
    "row-count-max-check": "RowCountMaxCheck",
    "row-count-min-check": "RowCountMinCheck",
    "schema-check": "SchemaCheck",
    "schema-drift-check": "SchemaDriftCheck",
    "sql-aggregate-check": "SqlAggregateCheck",
    "sql-expression-check": "SqlExpressionCheck",
    "sql-query-check": "SqlQueryCheck",
    "statistic-check": "StatisticCheck",
    "string-length-between-check": "StringLengthBetweenCheck",
    "string-max-length-check": "StringMaxLengthCheck",
    "string-min-length-check": "StringMinLengthCheck",
    "timestamp-between-check": "TimestampBetweenCheck",
    "timestamp-max-check": "TimestampMaxCheck",
    "timestamp-min-check": "TimestampMinCheck",
    "unique-key-check": "UniqueKeyCheck",
    "unique-ratio-check": "UniqueRatioCheck",
    "unique-rows-check": "UniqueRowsCheck",
}
