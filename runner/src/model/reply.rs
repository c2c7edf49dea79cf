//! A model's answer, whether it came whole or as a stream.

use futures::StreamExt;
use genai::chat::{self, ChatResponse, ChatStream, ChatStreamEvent, MessageContent, StopReason, ToolCall};
use serde_json::Value;
use tianwen_proto::v1::Usage;

use super::{failure::Setback, provider::Server};
use crate::agent::Listener;

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Some servers want it back with the results of the calls.
    pub reasoning: Option<String>,
    /// The answer was cut off at the output limit.
    pub truncated: bool,
    /// Its `model` is the name that the server reported.
    pub usage: Option<Usage>,
}

impl Reply {
    pub(super) fn whole(response: ChatResponse, server: &Server) -> Result<Self, Setback> {
        let body = response.captured_raw_body.as_ref().unwrap_or(&Value::Null);
        let answered = body.pointer(if server.is_anthropic() { "/content" } else { "/choices/0/message" });
        if answered.is_none() || response.stop_reason.as_ref().is_some_and(|reason| reason.raw() == "error") {
            return Err(Setback::of_body(body, server));
        }
        let ChatResponse { content, reasoning_content, stop_reason, usage, provider_model_iden, .. } = response;
        Ok(Self::of(content, reasoning_content, stop_reason, usage, &provider_model_iden.model_name))
    }

    /// Nothing if the server answered, but not with a stream.
    pub(super) async fn streamed(
        mut stream: ChatStream,
        listener: &Listener,
        server: &Server,
    ) -> Result<Option<Self>, Setback> {
        let mut has_begun = false;
        while let Some(event) = stream.next().await {
            match event.map_err(|error| Setback::of(&error, server))? {
                ChatStreamEvent::Start => continue,
                ChatStreamEvent::Chunk(chunk) => listener(&chunk.content),
                ChatStreamEvent::End(end) => {
                    let (content, usage) =
                        (end.captured_content.unwrap_or_default(), end.captured_usage.unwrap_or_default());
                    return Ok(Some(Self::of(
                        content,
                        end.captured_reasoning_content,
                        end.captured_stop_reason,
                        usage,
                        &server.model,
                    )));
                }
                _ => {}
            }
            has_begun = true;
        }
        if has_begun { Err(Setback::outage(format!("the answer of {} broke off", server.url))) } else { Ok(None) }
    }

    /// genai refuses a whole answer in which a call's arguments are not JSON, as when they were cut off. It is paid
    /// for all the same, and the model can be told of its mistake.
    pub(super) fn with_broken_calls(body: &Value) -> Option<Self> {
        let (choice, text) = (&body["choices"][0], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let call = |call: &Value| {
            let arguments = text(&call["function"]["arguments"]);
            ToolCall {
                call_id: text(&call["id"]),
                fn_name: text(&call["function"]["name"]),
                fn_arguments: serde_json::from_str(&arguments).unwrap_or(arguments.into()),
                thought_signatures: None,
            }
        };
        let mut content =
            MessageContent::from_tool_calls(choice["message"]["tool_calls"].as_array()?.iter().map(call).collect());
        content.prepend(text(&choice["message"]["content"]));
        let usage = serde_json::from_value(body["usage"].clone()).unwrap_or_default();
        Some(Self::of(content, None, Some(text(&choice["finish_reason"]).into()), usage, &text(&body["model"])))
    }

    fn of(
        content: MessageContent,
        reasoning: Option<String>,
        stop: Option<StopReason>,
        usage: chat::Usage,
        model: &str,
    ) -> Self {
        let count = |tokens: Option<i32>| tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or_default();
        let cache = usage.prompt_tokens_details.unwrap_or_default();
        let usage = Usage {
            model: model.to_owned(),
            input_tokens: count(usage.prompt_tokens),
            output_tokens: count(usage.completion_tokens),
            cache_read_tokens: count(cache.cached_tokens),
            cache_write_tokens: count(cache.cache_creation_tokens),
            ..Usage::default()
        };
        let (text, truncated) = (content.texts().concat(), stop.is_some_and(|reason| reason.is_max_tokens()));
        Self { text, calls: content.into_tool_calls(), reasoning, truncated, usage: Some(usage) }
    }
}
