"""The start of Unix time."""

from datetime import UTC, datetime

UNIX_EPOCH = datetime.fromtimestamp(0, UTC)
