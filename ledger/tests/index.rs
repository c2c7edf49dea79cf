//! The index against a plain map.
#![cfg(test)]

use std::{collections::BTreeMap, fs, path::Path};

use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::tempdir;
use tianwen_ledger::index::{Index, Order, Table};

const NUMBERS: Table<u32> = Table::new(1);

fn open(dir: &Path, layout: &str) -> Index {
    Index::open(dir, layout, |_| true).unwrap()
}

fn filled(dir: &Path) {
    let index = open(dir, "one");
    let mut view = index.view();
    view.put(&NUMBERS, "key", &5);
    index.commit(view.finish().unwrap(), (9, [1; 32]));
    index.flush().unwrap();
    close(index, dir);
}

/// sled's own threads hold its lock a little longer.
fn close(index: Index, dir: &Path) {
    drop(index);
    fs::File::open(dir.join("db")).unwrap().lock().unwrap();
}

#[test]
fn it_starts_afresh_unless_it_can_be_trusted() {
    let dirs = [(); 4].map(|()| tempdir().unwrap());
    dirs.iter().for_each(|dir| filled(dir.path()));
    fs::write(dirs[3].path().join("conf"), "damaged").unwrap();
    fs::write(dirs[3].path().join("db"), "damaged").unwrap();

    assert_eq!(open(dirs[0].path(), "one").reached(), (9, [1; 32]));
    assert_eq!(open(dirs[1].path(), "two").reached().0, 0);
    assert_eq!(Index::open(dirs[2].path(), "one", |_| false).unwrap().reached().0, 0);
    assert_eq!(open(dirs[3].path(), "one").reached().0, 0);
}

#[test]
fn an_unreadable_value_spoils_the_view_and_the_index() {
    let dir = tempdir().unwrap();
    filled(dir.path());
    let index = open(dir.path(), "one");
    let view = index.view();
    assert_eq!(view.get(&Table::<String>::new(1), "key"), None);
    assert!(view.finish().is_err());
    drop(index);
    assert_eq!(open(dir.path(), "one").reached().0, 0);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_layer_reads_as_one_map(steps in prop::collection::vec(("[a\\x00]{0,2}", -2..2_i64, any::<Option<u32>>(), 0..5), 1..60)) {
        let dir = tempdir().unwrap();
        let (index, mut model) = (open(dir.path(), "one"), BTreeMap::new());
        for (name, number, value, then) in steps {
            let (mut view, mut drafted) = (index.view(), model.clone());
            match value {
                Some(value) => { view.put(&NUMBERS, (&name, number), &value); drafted.insert((name.clone(), number), value); }
                None => { view.remove(&NUMBERS, (&name, number)); drafted.remove(&(name.clone(), number)); }
            }
            if then == 0 { view.discard() } else { model = drafted }

            let under_name: Vec<_> = model.iter().filter(|(key, _)| key.0 == name).map(|(_, value)| *value).collect();
            prop_assert_eq!(view.scan(&NUMBERS, &name).collect::<Vec<_>>(), under_name);
            for order in [Order::Ascending, Order::Descending] {
                let (mut paged, mut cursor) = (vec![], vec![]);
                while let Some((next, value)) = view.scan_after(&NUMBERS, (), order, &cursor).next() {
                    paged.insert(if order == Order::Ascending { paged.len() } else { 0 }, value);
                    cursor = next;
                }
                prop_assert_eq!(paged, model.values().copied().collect::<Vec<_>>());
            }

            let digest = view.digest();
            index.commit(view.finish().unwrap(), (1, [0; 32]));
            if then == 1 { index.flush().unwrap() }
            prop_assert_eq!(index.view().digest(), digest);
        }
    }
}

#[test]
fn a_fill_in_bulk_reads_back_what_it_has_flushed_meanwhile() {
    const TEXTS: Table<String> = Table::new(2);
    let dir = tempdir().unwrap();
    let (index, filler) = (open(dir.path(), "one"), "x".repeat(10_000));
    // The second fill begins with rows that it was not given itself.
    for rounds in [0..3_000_u32, 3_000..3_010] {
        let fill = |commit: &dyn Fn(_, _) -> tianwen_ledger::Result<()>| {
            rounds.into_iter().try_for_each(|round| {
                let mut view = index.view();
                assert_eq!((view.get(&NUMBERS, round), view.get(&NUMBERS, round / 3).is_some()), (None, round > 0));
                view.put(&NUMBERS, round, &round);
                view.put(&TEXTS, round, &filler);
                commit(view.finish()?, (u64::from(round) + 1, [1; 32]))
            })
        };
        index.in_bulk(fill).unwrap();
    }
    assert!(index.view().scan(&NUMBERS, ()).eq(0..3_010));
    close(index, dir.path());
    assert!(open(dir.path(), "one").reached().0 > 1_000);
}
