//! One question to a runtime, asked at most once. The call is a Run, so its cost shows and its answer is kept.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tianwen_proto::{
    Client, Result,
    v1::{
        Author, BindRunRequest, EvidenceClass, Item, ProposalFault, Purpose, RecordTranscriptsRequest, Role, Source,
        Step, Transcript, author, item::Content,
    },
};

use crate::{
    consent,
    runtime::{Runtime, item, message},
};

const ANSWER: &str = "answer";
const TRUNCATED: &str = "truncated";

pub struct Question<'a> {
    /// Drafting or judging.
    pub purpose: Purpose,
    pub scope: &'a str,
    /// What it is about, such as a Case's id. A runtime is asked once for each topic, and the answer is erased with
    /// any record that it names.
    pub topic: &'a str,
    pub system: &'a str,
    pub prompt: &'a str,
    pub schema: &'a Value,
    /// The prompt has text of real work, and not only of a suite, so the runtime needs consent.
    pub is_private: bool,
}

pub struct Answer {
    pub run_id: String,
    /// It was asked for, and paid for, just now.
    pub is_new: bool,
    text: String,
    truncated: bool,
}

pub async fn consult(client: &Client, runtime: &Runtime, question: &Question<'_>) -> Result<Answer> {
    let is_scripted = runtime.evidence_class() == EvidenceClass::Scripted;
    if question.is_private && !is_scripted {
        consent::ensure(client, question.scope, &runtime.recipient()).await?;
    }
    let binding = BindRunRequest {
        scope: question.scope.to_owned(),
        source: Some(Source { runtime: runtime.label(), session: format!("{} {}", question.topic, runtime.digest()) }),
        model: runtime.model(),
        purpose: question.purpose.into(),
        evidence_class: if is_scripted { EvidenceClass::Scripted } else { EvidenceClass::Natural }.into(),
        daily_budget: runtime.daily_budget,
        ..BindRunRequest::default()
    };
    let run_id = client.bind_run(binding).await?.id;
    if let Some(answer) = recorded(client, &run_id).await? {
        return Ok(answer);
    }
    let mut items = vec![
        item("system", message(Role::System, question.system)),
        item("prompt", message(Role::User, question.prompt)),
    ];
    let reply = runtime.ask(question.system, question.prompt, Some(question.schema)).await?;
    items.push(Item { usage: reply.usage, ..item(ANSWER, message(Role::Assistant, &reply.text)) });
    items.extend(
        reply.truncated.then(|| item(TRUNCATED, Content::Step(Step { name: TRUNCATED.to_owned(), ..Step::default() }))),
    );
    let transcripts = vec![Transcript { run_id: run_id.clone(), items, ..Transcript::default() }];
    client.record_transcripts(RecordTranscriptsRequest { transcripts }).await?;
    // Read back, so that a first and a resumed command work from the same masked text.
    let given = Answer { run_id, is_new: true, text: reply.text, truncated: reply.truncated };
    Ok(Answer { is_new: true, ..recorded(client, &given.run_id).await?.unwrap_or(given) })
}

/// Like [`consult`], but a recorded answer that `read` has no use for does not stand in the way of one more call.
pub async fn consult_for<T>(
    client: &Client,
    runtime: &Runtime,
    question: &Question<'_>,
    read: impl Fn(&Answer) -> Result<T, ProposalFault>,
) -> Result<(Answer, Result<T, ProposalFault>)> {
    let mut topic = question.topic.to_owned();
    loop {
        let answer = consult(client, runtime, &Question { topic: &topic, ..*question }).await?;
        let found = read(&answer);
        if found.is_ok() || answer.is_new {
            return Ok((answer, found));
        }
        topic = answer.run_id;
    }
}

async fn recorded(client: &Client, run_id: &str) -> Result<Option<Answer>> {
    let items = client.get_run_detail(run_id).await?.transcript.unwrap_or_default().items;
    let truncated = items.iter().any(|item| item.id == TRUNCATED);
    Ok(match items.into_iter().find(|item| item.id == ANSWER).and_then(|item| item.content) {
        Some(Content::Message(message)) => {
            Some(Answer { run_id: run_id.to_owned(), is_new: false, text: message.text, truncated })
        }
        _ => None,
    })
}

impl Answer {
    pub fn author(&self, runtime: &Runtime) -> Author {
        let name = Some(runtime.model()).filter(|model| !model.is_empty()).unwrap_or_else(|| runtime.label());
        Author { kind: author::Kind::Model.into(), name, run_id: self.run_id.clone() }
    }

    /// The answer as it stands, for a question that wants prose.
    pub fn prose(&self) -> Result<String, ProposalFault> {
        match self.text.trim() {
            _ if self.truncated => Err(ProposalFault::Truncated),
            "" => Err(ProposalFault::Unreadable),
            text => Ok(text.to_owned()),
        }
    }

    /// The first JSON object of the right shape, whatever prose or fence is around it.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ProposalFault> {
        Self::parse_text(&self.text, self.truncated)
    }

    pub fn parse_text<T: DeserializeOwned>(text: &str, truncated: bool) -> Result<T, ProposalFault> {
        if truncated {
            return Err(ProposalFault::Truncated);
        }
        match objects(text).find(|read| read.as_ref().map_or_else(serde_json::Error::is_eof, |_| true)) {
            Some(read) => read.map_err(|_| ProposalFault::Truncated),
            None => Err(ProposalFault::Unreadable),
        }
    }
}

/// What reads as a `T` from each opening brace of `text` on.
pub fn objects<T: DeserializeOwned>(text: &str) -> impl Iterator<Item = serde_json::Result<T>> {
    let read = |(start, _)| serde_json::Deserializer::from_str(text[start..].trim_end()).into_iter().next();
    text.match_indices('{').filter_map(read)
}

/// The schema of an object whose fields are all text.
pub fn texts_schema(fields: &[&str]) -> Value {
    let properties: Value = fields.iter().map(|field| (*field, json!({ "type": "string" }))).collect();
    json!({ "type": "object", "properties": properties, "required": fields, "additionalProperties": false })
}
