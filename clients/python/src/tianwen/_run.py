"""One Run: the Skill versions that it is bound to, what it does, and how it comes out."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from tianwen.v1.common_pb2 import OUTCOME_INCONCLUSIVE, OUTCOME_MET, OUTCOME_NOT_MET, Receipt
from tianwen.v1.runs_pb2 import ENDING_COMPLETED, ENDING_OUTAGE, RunResult
from tianwen.v1.transcript_pb2 import ROLE_ASSISTANT, ROLE_USER, Item, Message, SkillUse, ToolCall, ToolResult


@dataclass(frozen=True)
class Skill:
    """One version of a Skill, with its files by path."""

    name: str
    version: str
    files: dict[str, bytes]

    @property
    def text(self) -> str:
        """SKILL.md, or the only file."""
        return next(
            text for path, text in self.files.items() if len(self.files) == 1 or path.lower() == "skill.md"
        ).decode()


class Run:
    """Gathers Evidence, and sends it with the Outcome."""

    def __init__(self, id: str, skills: list[Skill], send: Callable[[list[Item], RunResult | None], Receipt]) -> None:
        self.id = id
        self._skills, self._send = {skill.name: skill for skill in skills}, send
        self._items: list[Item] = []

    def use(self, name: str) -> Skill:
        """The version that this Run is bound to. Taking it records its use."""
        skill = self._skills[name]
        self.add(Item(skill_use=SkillUse(name=name, version=skill.version)))
        return skill

    def asked(self, text: str) -> None:
        self.add(Item(message=Message(role=ROLE_USER, text=text)))

    def answered(self, text: str) -> None:
        self.add(Item(message=Message(role=ROLE_ASSISTANT, text=text)))

    def called(self, tool: str, arguments: str, result: str, *, is_error: bool = False) -> None:
        call = ToolCall(tool=tool, arguments=arguments, result=ToolResult(text=result, is_error=is_error))
        self.add(Item(tool_call=call))

    def add(self, item: Item) -> None:
        """Any other item, such as one with a model call's usage."""
        self._items.append(Item(id=str(len(self._items)), time_us=time.time_ns() // 1000))
        self._items[-1].MergeFrom(item)

    def met(self) -> Receipt:
        return self.finish(RunResult(outcome=OUTCOME_MET, ending=ENDING_COMPLETED))

    def not_met(self, problem: str, detail: str = "") -> Receipt:
        """Runs with the same `problem` end up in one Ticket, so the particulars go in `detail`."""
        return self.finish(RunResult(outcome=OUTCOME_NOT_MET, ending=ENDING_COMPLETED, problem=problem, detail=detail))

    def outage(self, problem: str) -> Receipt:
        """Something failed that says nothing about the Skill, such as a provider."""
        return self.finish(RunResult(outcome=OUTCOME_INCONCLUSIVE, ending=ENDING_OUTAGE, problem=problem))

    def finish(self, result: RunResult | None = None) -> Receipt:
        """Only an ordinary Run can do without a result."""
        return self._send(self._items, result)
