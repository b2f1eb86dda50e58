"""Runs inside an Azure session, and adds what the service lacks: exit codes, time limits and at-most-once runs.

Every request carries boot.py. The other modules are installed when the session is made.
"""

from typing import Any

Json = dict[str, Any]


class Failure(Exception):
    """A failure that the backend turns into one of its errors. The argument names which."""
