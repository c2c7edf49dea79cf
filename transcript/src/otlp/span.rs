//! One span or event as items: a tool call if it ran a tool, and otherwise a step.

use tianwen_proto::{
    text::hex,
    v1::{Item, Step, ToolCall, ToolResult, Usage, item::Content},
};

use super::{
    ContentSeen, Trace,
    attributes::Attributes,
    conversation, micros, parent,
    proto::trace::v1::{Span, status::StatusCode},
};
use crate::items;

const OPERATION: &str = "gen_ai.operation.name";
const KIND: &str = "openinference.span.kind";

const GENAI_SETTING: &str = "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental \
    OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only";
const OPENINFERENCE_SETTING: &str = "OPENINFERENCE_HIDE_INPUTS=false OPENINFERENCE_HIDE_OUTPUTS=false";

/// What describes a tool or a value's type, and is the same on every call.
const BOILERPLATE: [&str; 11] = [
    OPERATION,
    KIND,
    "gen_ai.tool.call.id",
    "gen_ai.tool.description",
    "gen_ai.tool.type",
    "tool.id",
    "tool.description",
    "tool.parameters",
    "input.mime_type",
    "output.mime_type",
    "logfire.",
];

impl Trace {
    pub(super) fn add_span(&mut self, span: Span) {
        let (id, time_us) = (hex(&span.span_id), micros(span.start_time_unix_nano));
        let mut attributes = Attributes::from(span.attributes);
        self.describe(&mut attributes, &id, time_us);
        self.take_evaluations(&attributes);

        let status = span.status.unwrap_or_default();
        let (code, mut error) = (status.code(), status.message);
        for event in span.events {
            let details = Attributes::from(event.attributes);
            if event.name == "exception" && error.is_empty() {
                error = ["exception.type", "exception.message"]
                    .iter()
                    .filter_map(|key| details.get(key))
                    .collect::<Vec<_>>()
                    .join(": ");
            }
            self.add_event(&id, event.time_unix_nano, event.name, String::new(), details);
        }
        let error_type = attributes.take(&["error.type"]);
        let failed = code == StatusCode::Error || (code == StatusCode::Unset && error_type.is_some());
        let error = failed.then(|| if error.is_empty() { error_type.unwrap_or_default() } else { error });

        let is_tool = match (attributes.get(OPERATION), attributes.get(KIND)) {
            (None, None) => attributes.get("gen_ai.tool.name").is_some(),
            (operation, kind) => {
                operation == Some("execute_tool") || kind.is_some_and(|kind| kind.eq_ignore_ascii_case("tool"))
            }
        };
        let parent_id = Some(parent(&span.parent_span_id)).filter(|parent| *parent != id).unwrap_or_default();
        let item = Item { id, parent_id, time_us, usage: take_usage(&mut attributes), ..Item::default() };
        if is_tool {
            self.add_call(item, span.name, error, attributes)
        } else {
            self.add_step(item, span.name, error, attributes)
        }
    }

    /// A span's event or a log record. Neither has an id, so its content makes one.
    pub(super) fn add_event(
        &mut self,
        span: &str,
        time_ns: u64,
        name: String,
        body: String,
        mut attributes: Attributes,
    ) {
        let time = time_ns.to_string();
        let values = attributes.0.iter().flat_map(|(key, value)| [key.as_str(), value]);
        let id = items::digest([span, &time, &name, &body].into_iter().chain(values));
        self.describe(&mut attributes, &id, micros(time_ns));
        self.take_evaluations(&attributes);
        if name.starts_with("gen_ai.") && (name.ends_with(".message") || name.starts_with("gen_ai.content.")) {
            self.saw(ContentSeen::Present);
        }
        if !body.is_empty() {
            attributes.0.push(("output.value".to_owned(), body));
        }
        // Without its span, an event's tokens could not be told from the span's own.
        let usage = if span.is_empty() { None } else { take_usage(&mut attributes) };
        let item = Item { id, parent_id: span.to_owned(), time_us: micros(time_ns), usage, ..Item::default() };
        self.add_step(item, name, None, attributes);
    }

    fn add_call(&mut self, item: Item, name: String, error: Option<String>, mut attributes: Attributes) {
        self.has_tool_spans = true;
        let named = name.strip_prefix("execute_tool ").unwrap_or(&name);
        let tool = attributes.take(&["gen_ai.tool.name", "tool.name"]).unwrap_or_else(|| named.to_owned());
        let arguments = attributes.take(&[
            "gen_ai.tool.call.arguments",
            "input.value",
            "gcp.vertex.agent.tool_call_args",
            "tool_arguments",
        ]);
        let text = attributes.take(&[
            "gen_ai.tool.call.result",
            "output.value",
            "gcp.vertex.agent.tool_response",
            "tool_response",
        ]);
        let is_error = error.is_some();
        let text = match (error.filter(|error| !error.is_empty()), text) {
            (Some(error), Some(text)) if !text.contains(&error) && !["tool_error", "_OTHER"].contains(&&*error) => {
                format!("Error: {error}\n{text}")
            }
            (error, text) => text.or(error).unwrap_or_default(),
        };

        // A call has no room for the span's name and attributes, so any that say more get a step of their own.
        attributes.take_under(&BOILERPLATE);
        if named != tool || !attributes.0.is_empty() {
            let step = Step { name, attributes: attributes.0.into_iter().collect(), ..Step::default() };
            let (id, parent_id, time_us) = (format!("{}.span", item.id), item.id.clone(), item.time_us);
            self.transcript.items.push(Item {
                id,
                parent_id,
                time_us,
                content: Some(Content::Step(step)),
                ..Item::default()
            });
        }
        let result = Some(ToolResult { text, is_error });
        let call = ToolCall { tool, arguments: Some(arguments.unwrap_or_default()), result, inferred: false };
        self.transcript.items.push(Item { content: Some(Content::ToolCall(call)), ..item });
    }

    fn add_step(&mut self, item: Item, name: String, error: Option<String>, mut attributes: Attributes) {
        let input = attributes.take(&["gen_ai.input.messages", "gen_ai.prompt", "input.value"]).unwrap_or_default();
        let output =
            attributes.take(&["gen_ai.output.messages", "gen_ai.completion", "output.value"]).unwrap_or_default();
        let messages = conversation::messages(&input, &attributes);
        let has_messages = !messages.is_empty();
        let (genai, openinference) = (attributes.get(OPERATION), attributes.get(KIND));
        if openinference == Some("LLM") || matches!(genai, Some("chat" | "text_completion" | "generate_content")) {
            let setting = if openinference.is_some() { OPENINFERENCE_SETTING } else { GENAI_SETTING };
            let is_bare = !has_messages && matches!(&*input, "" | "__REDACTED__");
            self.saw(if is_bare { ContentSeen::Missing(setting) } else { ContentSeen::Present });
        }
        for (id, content) in conversation::latest_turn(messages) {
            let (parent_id, time_us) = (item.id.clone(), item.time_us);
            self.transcript.items.push(Item { id, parent_id, time_us, content: Some(content), ..Item::default() });
        }
        let error = error.map_or_else(String::new, |error| if error.is_empty() { "failed".to_owned() } else { error });
        let step = Step { name, input, output, error, attributes: attributes.0.into_iter().collect() };
        self.transcript.items.push(Item { content: Some(Content::Step(step)), ..item });
    }
}

/// Under both conventions the cached tokens are part of the input.
fn take_usage(attributes: &mut Attributes) -> Option<Usage> {
    let input =
        attributes.take_count(&["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"]);
    let output = attributes.take_count(&[
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ]);
    if input == 0 && output == 0 {
        return None;
    }
    let read = attributes.take_count(&[
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
    ]);
    let written = attributes.take_count(&[
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
    ]);
    let model = attributes.take(&["gen_ai.response.model", "gen_ai.request.model", "llm.model_name"]);
    let cost = attributes.take(&["gen_ai.usage.cost", "llm.cost.total", "operation.cost"]);
    let usage = items::usage(&model.unwrap_or_default(), input, output, [read, written]);
    Some(items::costing(usage, cost.and_then(|dollars| dollars.parse().ok())))
}
