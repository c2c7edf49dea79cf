import time
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

from tianwen._channel import connect
from tianwen._run import Run, Skill
from tianwen.v1.common_pb2 import ById, Receipt, SkillRef
from tianwen.v1.evaluation_pb2_grpc import EvaluationsStub
from tianwen.v1.learning_pb2 import SuiteTask
from tianwen.v1.learning_pb2_grpc import LearningStub
from tianwen.v1.release_pb2_grpc import ReleaseStub
from tianwen.v1.runs_pb2 import Binding, BindRunRequest, RecordOutcomeRequest, RecordTranscriptsRequest, RunResult
from tianwen.v1.runs_pb2_grpc import RunsStub
from tianwen.v1.skills_pb2_grpc import SkillsStub
from tianwen.v1.transcript_pb2 import Item, Source, Transcript
from tianwen.v1.work_pb2 import FinishRequest, LeaseRequest
from tianwen.v1.work_pb2_grpc import WorkStub

_IDLE_SECONDS = 0.2


class Tianwen:
    """The daemon at `address` or TIANWEN_ADDR, or else the one of this user's home.

    A stub of any service works on `channel`. Its calls get the token, an idempotency key and retries, and raise
    `Problem`.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self.channel = connect(address, token)
        self.skills, self.runs = SkillsStub(self.channel), RunsStub(self.channel)
        self.learning, self.evaluations = LearningStub(self.channel), EvaluationsStub(self.channel)
        self.work, self.release = WorkStub(self.channel), ReleaseStub(self.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def resolve(self, scope: str, name: str) -> Skill:
        """The version that is active now. The daemon is asked each time, so it is never stale."""
        return self._skill(name, self.skills.ResolveSkill(SkillRef(scope=scope, name=name)).version)

    def bind(self, scope: str, skills: Sequence[str], *, runtime: str = "python", model: str = "") -> Run:
        """Starts an ordinary Run, whose versions do not change in flight."""
        request = BindRunRequest(scope=scope, skills=skills, source=Source(runtime=runtime), model=model)
        binding = self.runs.GetRun(ById(id=self.runs.BindRun(request).id)).binding
        return Run(binding.run_id, self._manifest(binding), partial(self._record, binding.run_id))

    def leases(self, job_id: str, *, seconds: int = 300) -> Iterator[tuple[Run, SuiteTask]]:
        """Makes the caller a worker, until the job is done. Each Run is to be finished within `seconds`."""
        tasks = self.learning.GetProtocol(ById(id=self.work.GetJob(ById(id=job_id)).protocol_id)).tasks
        request = LeaseRequest(job_id=job_id, worker=f"python-{uuid.uuid4().hex}", lease_seconds=seconds, slots=1)
        while not (lease := self.work.Lease(request)).done:
            if not lease.HasField("binding"):
                time.sleep(_IDLE_SECONDS)
                continue
            run_id = lease.binding.run_id
            yield Run(run_id, self._manifest(lease.binding), partial(self._hand_in, run_id)), tasks[lease.unit.task]

    def _skill(self, name: str, version: str) -> Skill:
        return Skill(
            name, version, {file.path: file.content for file in self.skills.GetVersion(ById(id=version)).files}
        )

    def _manifest(self, binding: Binding) -> list[Skill]:
        return [self._skill(pinned.name, pinned.version) for pinned in binding.manifest]

    def _record(self, run_id: str, items: list[Item], result: RunResult | None) -> Receipt:
        stored = self.runs.RecordTranscripts(
            RecordTranscriptsRequest(transcripts=[Transcript(run_id=run_id, items=items)])
        )
        if result is None:
            return stored.receipts[0]
        return self.runs.RecordOutcome(RecordOutcomeRequest(run_id=run_id, result=result))

    def _hand_in(self, run_id: str, items: list[Item], result: RunResult | None) -> Receipt:
        return self.work.Finish(FinishRequest(run_id=run_id, items=items, result=result))
