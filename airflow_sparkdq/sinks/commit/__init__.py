"""The commit protocol, which makes a batch's rows visible exactly once. `protocol.py` has its steps."""
