"""A client of the Tianwen daemon. The API's own messages and stubs are in `tianwen.v1`."""

from tianwen._channel import Problem
from tianwen._client import Tianwen
from tianwen._run import Run, Skill

__all__ = ["Problem", "Run", "Skill", "Tianwen"]
