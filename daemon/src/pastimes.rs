//! The court's exams and its treasure hunt. Questions and finds are the court's data, so the daemon only keeps score.

use prost::Message;
use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    Fault, Problem, Result,
    v1::{Empty, Hoard, KeepHoardRequest, Receipt, RecordExamRequest, event::Fact, pastimes_server::Pastimes},
};
use tonic::Request;

use crate::{
    access::caller,
    engine::Tx,
    ids::{check_name, made, required},
    runs,
    service::{Reply, Service},
    state::At,
};

const HOARD_BYTES: usize = 8 << 10;

/// By actor.
const HOARDS: Table<Hoard> = Table::new(192);
/// The Runs whose answers have been marked.
const MARKED: Table<()> = Table::new(193);

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::HoardKept(hoard) => view.put(&HOARDS, at.actor, hoard),
        Fact::ExamSat(exam) => exam.answers.iter().for_each(|answer| view.put(&MARKED, &answer.run_id, &())),
        _ => {}
    }
}

fn record_exam(tx: &mut Tx, request: RecordExamRequest) -> Result<Receipt> {
    let mut exam = required(request.exam, "exam")?;
    let names = exam.answers.iter().flat_map(|answer| [&answer.subject, &answer.question]);
    names.chain([&exam.regime, &exam.role]).try_for_each(|name| check_name(name, "a name in an exam"))?;
    (exam.marks, exam.possible) = (0, 0);
    for answer in &mut exam.answers {
        let binding = runs::rules::find(tx, tx.keys, &answer.run_id)?.binding;
        if binding.scope != exam.scope || answer.marks.saturating_add(answer.ungraded) > answer.possible {
            return Err(Problem::input("an answer is a Run of the exam's scope, with no more marks than are possible"));
        }
        (answer.run_id, answer.graded) = (binding.run_id, answer.ungraded == 0);
        exam.marks = exam.marks.saturating_add(answer.marks);
        exam.possible = exam.possible.saturating_add(answer.possible);
    }
    if exam.answers.iter().any(|answer| tx.get(&MARKED, &answer.run_id).is_none()) {
        tx.record(Fact::ExamSat(exam));
    }
    made("")
}

fn keep_hoard(tx: &mut Tx, request: KeepHoardRequest) -> Result<Receipt> {
    if tx.is_limited() {
        return Err(Problem::forbidden("a hoard is of no scope, and this token is limited to some"));
    }
    let hoard = required(request.hoard, "hoard")?;
    if hoard.encoded_len() > HOARD_BYTES {
        return Err(Problem::input(format!("a hoard may have {} KiB", HOARD_BYTES >> 10)));
    }
    if tx.get(&HOARDS, &tx.actor).unwrap_or_default().revision != hoard.revision {
        return Err(Problem::new(Fault::Conflict, "the hoard has changed meanwhile").reason("stale-revision"));
    }
    let revision = hoard.revision + 1;
    tx.record(Fact::HoardKept(Hoard { revision, ..hoard }));
    Ok(Receipt { revision, ..Receipt::default() })
}

#[tonic::async_trait]
impl Pastimes for Service {
    async fn record_exam(&self, request: Request<RecordExamRequest>) -> Reply<Receipt> {
        self.write(request, record_exam).await
    }

    async fn get_hoard(&self, _: Request<Empty>) -> Reply<Hoard> {
        self.read(|view| Ok(view.get(&HOARDS, &caller().actor).unwrap_or_default()))
    }

    async fn keep_hoard(&self, request: Request<KeepHoardRequest>) -> Reply<Receipt> {
        self.write(request, keep_hoard).await
    }
}
