"""Runs inside an Azure session, and gives blocks what the service lacks: an exit code, a time limit and a claim.

Every request carries boot.py. The other modules are installed when the session is made.
"""

from typing import Any

Json = dict[str, Any]


class Failure(Exception):
    """An answer that the backend turns into one of its errors. The argument names which."""
