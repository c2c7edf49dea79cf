//! The folders that tasks start from, by digest.

use tianwen_ledger::{
    self as ledger,
    index::{Table, View},
};
use tianwen_proto::{
    Problem, Result,
    limits::{FIXTURE_BYTES, FIXTURE_FILES},
    text::excerpt,
    v1::{Body, FixtureRef, FixtureStored, Receipt, SkillFiles, event::Fact},
};
use tianwen_transcript::mask;

use crate::{
    engine::{Keys, Tx, pack},
    erasure::view::is_body_erased,
    ids::{check_name, made},
    state::At,
};

/// By scope and keyed digest: the scope, and the event whose body has the files.
const FIXTURES: Table<(String, u64)> = Table::new(225).guarded(|view, (scope, _)| view.sees(scope));

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    if let Fact::FixtureStored(FixtureStored { scope, digest }) = fact {
        view.put(&FIXTURES, (scope, digest.as_slice()), &(scope.clone(), at.sequence));
    }
}

/// The event whose body has its files.
pub fn find(view: &View, keys: &Keys, fixture: &FixtureRef) -> Result<u64> {
    let stored = view.get(&FIXTURES, (&fixture.scope, keys.digest(&[fixture.digest.as_bytes()]).as_slice()));
    stored
        .map(|(_, sequence)| sequence)
        .filter(|sequence| !is_body_erased(view, *sequence))
        .ok_or_else(|| Problem::not_found(format!("there is no fixture `{}`", excerpt(&fixture.digest, 16))))
}

/// Before the writer's turn.
pub fn prepare(files: SkillFiles) -> Result<ledger::Body> {
    if files.files.len() > FIXTURE_FILES || files.bytes() > FIXTURE_BYTES {
        return Err(Problem::input(format!(
            "a fixture may have {FIXTURE_FILES} files and {} MiB",
            FIXTURE_BYTES >> 20
        )));
    }
    // Masking would alter it, and then workers would run another task.
    for file in &files.files {
        if let Some(secret) = mask::find(&String::from_utf8_lossy(&file.content)) {
            let message = format!("{}, line {}, holds a secret ({})", file.path, secret.line, secret.kind);
            return Err(Problem::input(message).reason("secret"));
        }
    }
    Ok(pack(&Body { files: Some(files), ..Body::default() }))
}

pub fn store(tx: &mut Tx, fixture: FixtureRef, files: ledger::Body) -> Result<Receipt> {
    check_name(&fixture.scope, "a scope")?;
    check_name(&fixture.digest, "a fixture's digest")?;
    if find(tx, tx.keys, &fixture).is_err() {
        let digest = tx.keys.digest(&[fixture.digest.as_bytes()]);
        tx.record_packed(Fact::FixtureStored(FixtureStored { scope: fixture.scope, digest }), Some(files));
    }
    made("")
}
