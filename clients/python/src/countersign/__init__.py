"""Submit code to a Countersign server, where it runs once a person has approved it."""

from ._async import AsyncClient
from ._client import Client
from ._types import Block, Error, File, Profile, Report, Session, Submission, Undo

__all__ = ["AsyncClient", "Block", "Client", "Error", "File", "Profile", "Report", "Session", "Submission", "Undo"]
