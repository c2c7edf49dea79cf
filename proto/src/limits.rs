//! Every bound on what comes in. Each lies well above real use, and passing one gives a quick refusal.

const MIB: usize = 1 << 20;

/// One gRPC message or OTLP request, after decompression.
pub const MESSAGE_BYTES: usize = 64 * MIB;
/// One line of a log, or a log that is a single JSON document.
pub const LINE_BYTES: usize = 64 * MIB;
/// One text of an item. A longer one is stored with its middle left out, visibly.
pub const TEXT_BYTES: usize = MIB / 4;
pub const SKILL_BYTES: usize = 16 * MIB;
pub const SKILL_FILES: usize = 2_000;
/// One that is sent to workers. A larger one has to be in their checkouts.
pub const FIXTURE_BYTES: usize = 32 * MIB;
pub const FIXTURE_FILES: usize = 20_000;
/// Of a worker, or of an offer.
pub const LABELS: usize = 100;
pub const SUITE_BYTES: usize = 32 * MIB;
pub const SUITE_TASKS: usize = 100_000;
/// Of one version on one task.
pub const TRIALS: u32 = 25;
/// The file of `audit bundle`. A pair takes about 10 KB.
pub const BUNDLE_BYTES: usize = 1024 * MIB;
/// What an agent or a check may print.
pub const OUTPUT_BYTES: usize = 4 * MIB;
/// A scope, or the name of a Skill, runtime, model or tool.
pub const NAME_BYTES: usize = 200;
/// What one revision of a plan may add.
pub const PLAN_TASKS: usize = 100_000;
pub const CRITERIA: usize = 100;
pub const PAGE_SIZE: usize = 1_000;

// A Skill or a suite travels in one message.
const _: () = assert!(2 * SKILL_BYTES <= MESSAGE_BYTES && 2 * SUITE_BYTES <= MESSAGE_BYTES);
