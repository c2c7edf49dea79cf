//! How records look to a person, where several commands show the same one.

pub mod diff;
pub mod evaluation;
pub mod progress;
pub mod ticket;
pub mod watch;

use tianwen_proto::{
    outline::is_id,
    text::{Word, excerpt, short},
    v1::{Aspect, Comparison, Pointer, Receipt},
};

use crate::out;

/// `3f9a1c02@2`, marked wherever it is shown if it skipped the gate.
pub fn version(pointer: &Pointer) -> String {
    let version = if pointer.version.is_empty() { "withdrawn" } else { short(&pointer.version) };
    format!("{version}@{}{}", pointer.revision, if pointer.ungated { " (ungated)" } else { "" })
}

pub fn decision(receipt: &Receipt) -> String {
    format!("{} {}", receipt.decision().word(), short(&receipt.ticket_id)).trim().to_owned()
}

/// The first few of many ids.
pub fn some(ids: &[impl AsRef<str>], most: usize) -> String {
    let shown = ids.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if ids.len() > most { format!("{shown} and {} more", ids.len() - most) } else { shown }
}

/// What differs, side by side, and then what does not.
pub fn comparison(found: &Comparison, first: &str, second: &str) -> String {
    let brief = |text: &str| match text {
        "" => "-".to_owned(),
        id if is_id(id) => short(id).to_owned(),
        other => excerpt(other, 60),
    };
    let label = |aspect: &Aspect| match aspect.name.as_str() {
        "" => aspect.kind.clone(),
        name if aspect.kind == "count" || is_id(name) => brief(name),
        name => format!("{} {name}", aspect.kind),
    };
    let row = |aspect: &Aspect| {
        let sides = [&aspect.first, &aspect.second];
        // Two long texts may differ only past their excerpts, and two lists in one entry.
        let is_whole = aspect.kind == "tools" || brief(sides[0]) == brief(sides[1]);
        let [first, second] = sides.map(|side| if is_whole && !side.is_empty() { side.clone() } else { brief(side) });
        [label(aspect), first, second]
    };
    let (changed, same): (Vec<_>, Vec<_>) = found.aspects.iter().partition(|aspect| aspect.changed);
    let same: Vec<_> = same.into_iter().filter(|aspect| !aspect.first.is_empty()).map(label).collect();
    let table = match changed.is_empty() {
        true => format!("Nothing differs between {first} and {second}.\n"),
        false => out::table(["", first, second], changed.into_iter().map(row)),
    };
    if same.is_empty() { table } else { format!("{table}\nThe same: {}", same.join(", ")) }
}
