//! What went wrong with what was sent, for `status` to show: exporters fail quietly, in a process that nobody
//! watches. It is kept in memory, since a refused request must leave nothing behind.

use parking_lot::Mutex;
use tianwen_proto::{text::excerpt, v1::OtlpNotice};
use tianwen_transcript::{mask, otlp::ContentSeen};

use super::Refusal;
use crate::engine::now;

const NOTICES: usize = 10;

/// Newest last.
#[derive(Default)]
pub struct Notices(Mutex<Vec<OtlpNotice>>);

impl Notices {
    pub fn all(&self) -> Vec<OtlpNotice> {
        self.0.lock().clone()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn refused(&self, Refusal { status, problem }: &Refusal) {
        let cause = excerpt(&mask::text(&problem.message), 200);
        self.note(format!("a request was refused with {}: {cause}", status.as_u16()), &problem.hint, 1);
    }

    pub(super) fn rejected(&self, cause: &str, records: i64) {
        self.note(format!("a span or log record was left out: it {cause}"), "", records.unsigned_abs());
    }

    pub(super) fn arrived(&self, scope: &str, content: ContentSeen) {
        let message =
            || format!("model calls of {} came without messages or tool calls", excerpt(&mask::text(scope), 80));
        match content {
            ContentSeen::Missing(setting) => self.note(message(), &format!("set {setting} in the sender"), 1),
            ContentSeen::Present => self.0.lock().retain(|notice| notice.message != message()),
            ContentSeen::NoModelCall => {}
        }
    }

    fn note(&self, message: String, hint: &str, times: u64) {
        let mut notices = self.0.lock();
        let before: u64 = notices.extract_if(.., |notice| notice.message == message).map(|notice| notice.count).sum();
        notices.push(OtlpNotice { message, hint: hint.to_owned(), count: before + times, last_us: now() });
        if notices.len() > NOTICES {
            notices.remove(0);
        }
    }
}
