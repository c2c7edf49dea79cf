//! Gathers what a reader finds into Transcripts of bounded size, and keeps count of what it could not read.

use std::{collections::HashMap, fmt::Display, mem};

use prost::Message;
use tianwen_proto::{
    Result,
    text::excerpt,
    v1::{Item, Role, Source, Transcript, Usage, item::Content},
};

use crate::{items, mask, merge};

const BATCH_BYTES: usize = 1 << 20;
const NOTES: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Such as `claude-code`.
    pub format: &'static str,
    /// Damaged lines and records of an unknown type.
    pub skipped: u64,
    /// The first few of those, as `line 12: …`.
    pub notes: Vec<String>,
    /// What to set in the instrumentation, if model calls came without their messages and tool calls.
    pub missing_setting: Option<&'static str>,
}

pub(crate) struct Output<'a> {
    sink: &'a mut dyn FnMut(Transcript) -> Result<()>,
    /// The sink's first refusal, after which nothing more is sent.
    pub sent: Result<()>,
    pub report: Report,
    /// Of a database, only this session is wanted, unless it is empty.
    pub only: &'a str,
    /// The Run being read, with the items that are not yet sent.
    pub run: Transcript,
    /// Where and when the next items happened.
    pub place: String,
    pub time_us: i64,
    bytes: usize,
    /// The Run is to be sent even if it has no items.
    is_due: bool,
    agent_acted: bool,
    /// The tool of each call that has no result yet.
    tools: HashMap<String, String>,
}

impl<'a> Output<'a> {
    pub fn new(sink: &'a mut dyn FnMut(Transcript) -> Result<()>) -> Self {
        let (report, run, place, tools) = Default::default();
        Self {
            sink,
            sent: Ok(()),
            report,
            only: "",
            run,
            place,
            time_us: 0,
            bytes: 0,
            is_due: false,
            agent_acted: false,
            tools,
        }
    }

    /// Makes this the Run that items go to, and says whether it is another one than before.
    pub fn enter(&mut self, runtime: &str, session: &str) -> bool {
        let other = self.run.source.as_ref().is_none_or(|source| source.session != session);
        if other {
            self.flush();
            self.run = Transcript { source: source(runtime, session), ..Transcript::default() };
            self.agent_acted = false;
        }
        other
    }

    /// Goes on with a Run whose source says all about it at once.
    pub fn begin(&mut self, run: Transcript) {
        self.flush();
        (self.run, self.is_due, self.agent_acted) = (run, true, false);
    }

    pub fn in_run(&self) -> serde_json::Result<()> {
        self.run
            .source
            .as_ref()
            .map(drop)
            .ok_or_else(|| serde::de::Error::custom("no session is named before this record"))
    }

    /// The folder that a Run starts in is the one that counts.
    pub fn directory(&mut self, directory: &str) {
        if self.run.directory.is_empty() {
            directory.clone_into(&mut self.run.directory);
        }
    }

    pub fn attribute(&mut self, key: &str, value: &str) {
        if !value.is_empty() && !self.run.attributes.contains_key(key) {
            self.run.attributes.insert(key.to_owned(), value.to_owned());
        }
    }

    pub fn add(&mut self, id: impl Into<String>, mut content: Content) {
        match &mut content {
            Content::Message(message) if message.text.trim().is_empty() => return,
            Content::Message(message) => {
                message.reply = self.agent_acted && message.role() == Role::User;
                self.agent_acted |= message.role() == Role::Assistant;
            }
            Content::ToolCall(_) => self.agent_acted = true,
            _ => {}
        }
        self.push(Item { id: id.into(), content: Some(content), ..Item::default() });
    }

    pub fn call(&mut self, id: &str, tool: &str, arguments: impl Into<String>) {
        self.tools.insert(id.to_owned(), tool.to_owned());
        self.add(id, items::call(tool, arguments));
    }

    pub fn result(&mut self, id: &str, text: String, is_error: bool) {
        let tool = self.tools.remove(id).unwrap_or_default();
        self.add(id, items::result(tool, text, is_error));
    }

    /// The tokens of one model call.
    pub fn add_usage(&mut self, id: impl Into<String>, usage: Usage) {
        if usage.input_tokens > 0 || usage.output_tokens > 0 {
            self.push(Item { id: id.into(), usage: Some(usage), ..Item::default() });
        }
    }

    fn push(&mut self, item: Item) {
        self.push_placed(Item { place: self.place.clone(), time_us: self.time_us, ..item });
    }

    pub fn push_placed(&mut self, mut item: Item) {
        if item.id.is_empty() {
            return self.skip("a call or message has no id");
        }
        // It would be shortened anyway, and masking has to come first lest the cut run through a secret.
        if item.encoded_len() > BATCH_BYTES {
            mask::item(&mut item);
        }
        let bytes = item.encoded_len();
        if self.bytes + bytes > BATCH_BYTES {
            self.flush();
        }
        self.bytes += bytes;
        self.run.items.push(item);
    }

    pub fn flush(&mut self) {
        let items = merge(mem::take(&mut self.run.items));
        self.bytes = 0;
        if (mem::take(&mut self.is_due) || !items.is_empty()) && self.run.source.is_some() && self.sent.is_ok() {
            self.sent = (self.sink)(Transcript { items, ..self.run.clone() });
        }
    }

    pub fn skip(&mut self, why: impl Display) {
        self.report.skipped += 1;
        if self.report.notes.len() < NOTES {
            self.report.notes.push(format!("{}: {}", self.place, excerpt(&mask::text(&why.to_string()), 160)));
        }
    }
}

pub(crate) fn source(runtime: &str, session: &str) -> Option<Source> {
    Some(Source { runtime: runtime.to_owned(), session: session.to_owned() })
}
