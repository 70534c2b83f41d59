"""The conjuncts of a source's `where` that directory names can decide, and their evaluation."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_sparkdq.sql.casts import cast_string
from airflow_sparkdq.sql.lexer import Token, tokenize
from airflow_sparkdq.sql.literals import INTERNAL_PREFIX, literal, quote_identifier
from airflow_sparkdq.sql.types import STRING, SqlType
from airflow_sparkdq.sql.value import Value

if TYPE_CHECKING:
    from airflow_sparkdq.backends import Backend
    from airflow_sparkdq.fs.hive_partitions import PartitionValues

_INDEX_COLUMN = f"{INTERNAL_PREFIX}index"
_IS_VALID_COLUMN = f"{INTERNAL_PREFIX}is_valid"
_KEYWORD_NAMES = """
    and or not in is null true false between like ilike rlike regexp escape distinct from case when then else end as
    div interval
"""
#: Functions that depend only on their arguments. Any other may be random, or read the clock, the file or the row.
_FUNCTION_NAMES = """
    abs add_months array array_contains cast ceil coalesce concat concat_ws contains date date_add date_format date_sub
    date_trunc dateadd datediff day dayofmonth dayofweek dayofyear endswith floor greatest hour if ifnull int bigint
    isnotnull isnull last_day lcase least left length lower lpad ltrim make_date minute mod month nullif nvl pmod
    quarter regexp_extract regexp_like regexp_replace replace right round rpad rtrim split_part startswith string
    substr substring timestamp to_date to_timestamp trim trunc try_cast try_to_timestamp ucase upper weekday weekofyear
    year
"""
_KEYWORDS = frozenset(_KEYWORD_NAMES.split())
_FUNCTIONS = frozenset(_FUNCTION_NAMES.split())


@dataclass(frozen=True)
class PartitionFilter:
    """A deterministic top-level conjunct that reads only partition columns."""

    sql: str
    #: The lowercase names of the columns that `sql` reads.
    column_names: frozenset[str]


def extract_partition_filters(where: str, partition_columns: Collection[str]) -> list[PartitionFilter]:
    """Return the conjuncts of `where` that certainly depend on nothing but `partition_columns`."""
    lowercase_columns = {name.lower() for name in partition_columns}
    filters = []
    for tokens in _split_conjuncts(tokenize(where)):
        names = frozenset(_iter_references(tokens, lowercase_columns))
        if names and names <= lowercase_columns:
            filters.append(PartitionFilter(" ".join(map(str, tokens)), names))
    return filters


def find_rejected_partitions(
    backend: Backend,
    filters: Sequence[PartitionFilter],
    column_types: Mapping[str, SqlType],
    partitions: Sequence[PartitionValues],
) -> set[PartitionValues]:
    """Return the `partitions` for which one of `filters` is false or NULL.

    A partition with a value that is invalid for its type is never rejected, so that the reader reports it.

    :param partitions: the values of the columns of `column_types`, in that order.
    """
    rows_sql = ", ".join(f"({index}, {', '.join(map(literal, values))})" for index, values in enumerate(partitions))
    aliases = [f"{INTERNAL_PREFIX}value{index}" for index in range(len(column_types))]
    columns_sql = []
    validity_conditions = ["TRUE"]
    for alias, (name, sql_type) in zip(aliases, column_types.items(), strict=True):
        text = Value(f"CAST({alias} AS STRING)", STRING, name)
        value_sql = text.sql if sql_type == STRING else f"try_cast({text} AS {sql_type})"
        columns_sql.append(f"{value_sql} AS {quote_identifier(name)}")
        if sql_type != STRING:
            is_valid_sql = f"coalesce({cast_string(text, sql_type)} = {value_sql}, FALSE)"
            validity_conditions.append(f"({alias} IS NULL OR {is_valid_sql})")
    condition_sql = " AND ".join(f"({partition_filter.sql})" for partition_filter in filters)
    query = (
        f"SELECT {_INDEX_COLUMN}, {', '.join(columns_sql)}, {' AND '.join(validity_conditions)} AS {_IS_VALID_COLUMN} "
        f"FROM (VALUES {rows_sql}) AS t({_INDEX_COLUMN}, {', '.join(aliases)})"
    )
    partitions_df = backend.spark.sql(query)
    kept_rows = partitions_df.filter(f"NOT {_IS_VALID_COLUMN} OR ({condition_sql})").select(_INDEX_COLUMN).collect()
    return set(partitions) - {partitions[index] for (index,) in kept_rows}


def _split_conjuncts(tokens: list[Token]) -> list[list[Token]]:
    if len(tokens) == 1 and tokens[0].keyword == "(":
        children = tokens[0].children
        is_subquery = any(child.keyword in ("select", "|>") for child in children)
        return [tokens] if is_subquery else _split_conjuncts(children)
    if any(token.keyword == "or" for token in tokens):
        return [tokens]
    conjuncts: list[list[Token]] = [[]]
    open_between_count = 0
    for index, token in enumerate(tokens):
        if token.keyword == "case":  # `end` can be a column name, so the end of the expression is unknown.
            conjuncts[-1] += tokens[index:]
            break
        if token.keyword == "and" and not open_between_count:
            conjuncts.append([])
            continue
        open_between_count += (token.keyword == "between") - (token.keyword == "and")
        conjuncts[-1].append(token)
    if len(conjuncts) == 1:
        return conjuncts
    return [nested_conjunct for conjunct in conjuncts for nested_conjunct in _split_conjuncts(conjunct)]


def _iter_references(tokens: Sequence[Token], partition_columns: Collection[str]) -> Iterator[str]:
    """Yield the lowercase name of each column, unknown function and wildcard in `tokens`."""
    padding = Token("symbol", ",")
    padded_tokens = [padding, padding, *tokens, padding]
    for index, token in enumerate(tokens):
        second_previous, previous, _, following = padded_tokens[index : index + 4]
        name = token.name.lower()
        if token.kind == "group":
            yield from _iter_references(token.children, partition_columns)
        elif token.kind == "string":
            # With `spark.sql.ansi.doubleQuotedIdentifiers`, this is a column.
            if name.startswith('"') and name[1:-1] in partition_columns:
                yield name[1:-1]
        elif token.keyword == "*" and following.keyword in (",", "except"):
            yield "*"
        elif token.kind in ("word", "quoted_name"):
            is_type = previous.keyword in ("as", "::") or (name in ("date", "timestamp") and following.kind == "string")
            is_interval_unit = second_previous.keyword == "interval" and previous.kind in ("number", "string")
            if (token.keyword in _KEYWORDS and name not in partition_columns) or is_type or is_interval_unit:
                continue
            if following.keyword != "(":
                yield name
            elif name not in _FUNCTIONS:
                yield f"{name}()"
