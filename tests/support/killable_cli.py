"""Runs the command line, and sends SIGKILL to its own process group at one step of the commit.

Usage: `python -m tests.support.killable_cli OPERATION_COUNT ARGUMENT...`, in a new session.
"""

import os
import signal
import sys

from airflow_sparkdq.cli.main import main
from airflow_sparkdq.sinks.commit import locks
from tests.support.crashes import kill_commit

if __name__ == "__main__":
    locks.CONNECT_LEASE_FACTOR = 1
    with kill_commit(int(sys.argv[1]), kill=lambda: os.killpg(0, signal.SIGKILL)):
        sys.exit(main(sys.argv[2:]))
