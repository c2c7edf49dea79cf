"""The whole loop, from another runtime. It adds the Skill `desk` to the scope `python-example`, so run it once."""

from tianwen import Run, Tianwen
from tianwen.v1.common_pb2 import ById, Receipt, SkillRef
from tianwen.v1.evaluation_pb2 import StartEvaluationRequest, StartStageRequest
from tianwen.v1.learning_pb2 import (
    SPLIT_GATE,
    SPLIT_SHADOW,
    Author,
    FreezeProtocolRequest,
    ProposeCandidateRequest,
    SuiteTask,
    TaskPackage,
)
from tianwen.v1.release_pb2 import AUTHORIZATION_KIND_APPROVAL, AuthorizeRequest, PromoteRequest
from tianwen.v1.skills_pb2 import AddSkillRequest, File, SkillFiles

SKILL = SkillRef(scope="python-example", name="desk")


def files(text: str) -> SkillFiles:
    return SkillFiles(files=[File(path="desk.md", content=text.encode())])


def attempt(run: Run, message: str, expected: str) -> Receipt:
    """The agent, which sends each message to the queue that its Skill names, and the check of its answer."""
    run.asked(message)
    queue = run.use(SKILL.name).text
    run.called("route", queue, "queued")
    run.answered(queue)
    return run.met() if queue == expected else run.not_met("wrong queue", f"{queue}, not {expected}")


def work(tianwen: Tianwen, job_id: str) -> None:
    for run, task in tianwen.leases(job_id):
        attempt(run, task.input, task.expected)


with Tianwen() as tianwen:
    tianwen.skills.AddSkill(AddSkillRequest(skill=SKILL, files=files("support")))
    parent = tianwen.resolve(SKILL.scope, SKILL.name)

    # Real work. The second failure of a kind opens a Ticket.
    for message in ("I want my money back", "Refund order 7"):
        receipt = attempt(tianwen.bind(SKILL.scope, [SKILL.name]), message, "billing")
    print("opened", receipt.ticket_id)

    # The test is frozen before the Candidate is written.
    splits = [SPLIT_GATE] * 12 + [SPLIT_SHADOW] * 5
    tasks = [SuiteTask(input=f"Refund {n}", expected="billing", split=split) for n, split in enumerate(splits)]
    protocol = tianwen.learning.FreezeProtocol(FreezeProtocolRequest(skill=SKILL, package=TaskPackage(tasks=tasks)))
    person = Author(kind=Author.KIND_PERSON)
    proposal = ProposeCandidateRequest(
        skill=SKILL, parent_version=parent.version, files=files("billing"), author=person
    )
    candidate = tianwen.learning.ProposeCandidate(proposal)

    # The daemon queues the gate, the Shadow and the check Run, and this process is their worker.
    start = StartEvaluationRequest(protocol_id=protocol.id, candidate_id=candidate.id)
    evaluation_id = tianwen.evaluations.StartEvaluation(start).id
    work(tianwen, tianwen.evaluations.GetEvaluation(ById(id=evaluation_id)).gate.job_id)
    work(tianwen, tianwen.evaluations.StartShadow(StartStageRequest(evaluation_id=evaluation_id)).id)
    tianwen.release.Authorize(AuthorizeRequest(kind=AUTHORIZATION_KIND_APPROVAL, evaluation_id=evaluation_id))
    work(tianwen, tianwen.evaluations.StartCheck(StartStageRequest(evaluation_id=evaluation_id)).id)

    promoted = tianwen.release.Promote(PromoteRequest(evaluation_id=evaluation_id, expected_revision=1))
    print(f"revision {promoted.revision}: {tianwen.resolve(SKILL.scope, SKILL.name).text}")
