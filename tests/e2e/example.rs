//! The README's first command.

use std::fs;

use crate::harness::World;

#[test]
fn it_promotes_twice_over_and_leaves_nothing_behind() {
    let world = World::new();
    for _ in 0..2 {
        let result = world.json(&["example"]);
        assert_eq!(
            (&result["verdict"], &result["promoted"], &result["revision"]),
            (&"pass".into(), &true.into(), &2.into())
        );
    }
    assert_eq!(fs::read_dir(world.path("")).unwrap().count(), 0);
    assert!(!world.home().path().exists());
}
