//! Spans and log records as Transcripts.

use std::convert::identity;

use serde_json::{Value, json};
use tianwen_proto::v1::{FailureClass, Item, Outcome, ToolCall, item::Content};
use tianwen_transcript::{
    failure, mask, merge,
    otlp::{self, ContentSeen, Mapped, Signal},
};

const TRACE: &str = "0102030405060708090a0b0c0d0e0f10";

fn span(id: u8, parent: u8, attributes: Value) -> Value {
    let [id, parent] = [id, parent].map(|id| format!("{id:016x}"));
    json!({"traceId": TRACE, "spanId": id, "parentSpanId": parent, "name": "work", "attributes": attributes})
}

fn map(spans: &[Value]) -> Mapped {
    let resource = json!({"attributes": {"service.name": "shop", "process.pid": 1}});
    let request = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]});
    otlp::from_json(Signal::Traces, request.to_string().into(), identity).expect("a valid request")
}

fn items(spans: &[Value]) -> Vec<Item> {
    map(spans).transcripts.remove(0).items
}

fn calls(items: Vec<Item>) -> Vec<ToolCall> {
    items
        .into_iter()
        .filter_map(|item| if let Content::ToolCall(call) = item.content? { Some(call) } else { None })
        .collect()
}

#[test]
fn cached_tokens_are_part_of_the_input_in_any_spelling() {
    for [read, written] in
        [["cache_read_tokens", "cache_write_tokens"], ["cache_read.input_tokens", "cache_creation.input_tokens"]]
    {
        let [input, read, written] = ["input_tokens", read, written].map(|key| format!("gen_ai.usage.{key}"));
        let usage = items(&[span(1, 0, json!({input: 1000, read: 900, written: 60}))]).remove(0).usage.unwrap();
        assert_eq!([usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens], [1000, 900, 60]);
    }
}

#[test]
fn order_splitting_and_repeats_give_the_same_items() {
    let tokens = json!({"gen_ai.usage.input_tokens": 100});
    let spans = [span(1, 0, tokens.clone()), span(2, 1, json!({"gen_ai.tool.name": "ask"})), span(3, 2, tokens)];
    let [mut together, mut apart] =
        [items(&spans), merge([2, 0, 1, 2].into_iter().flat_map(|at| items(&spans[at..=at])))];
    [&mut together, &mut apart].into_iter().for_each(|items| items.sort_by(|a, b| a.id.cmp(&b.id)));
    assert_eq!(together, apart);
    assert_eq!(
        [&together[0].parent_id, &together[1].parent_id, &together[3].parent_id],
        ["", &together[0].id, &together[1].id]
    );
}

#[test]
fn a_failed_tool_is_told_by_its_status_and_keeps_all_its_text() {
    let mut failed = span(1, 0, json!({"gen_ai.tool.name": "find", "gen_ai.tool.call.result": "half\0way"}));
    (failed["name"], failed["status"]) = (json!("odd\0name"), json!({"code": 2, "message": "the index is locked"}));
    let items = items(&[failed]);
    let found = items.iter().find_map(failure::of_item).unwrap();
    assert_eq!(failure::title(found.source, found.text), "the index is locked");
    assert!(found.text.ends_with("half\0way") && format!("{items:?}").contains("odd\\0name"));
}

#[test]
fn messages_show_the_latest_turns_calls_and_correction() {
    let call =
        |id| json!({"role": "assistant", "parts": [{"type": "tool_call", "id": id, "name": "find", "arguments": {}}]});
    let result = |id| json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": id}]});
    let user = |text| json!({"role": "user", "parts": [{"type": "text", "content": text}]});
    let messages =
        json!([user("Find it"), call("old"), result("old"), user("No, use the archive"), call("new"), result("new")]);
    let chats = [1, 2].map(|id| span(id, 0, json!({"gen_ai.input.messages": messages})));
    let classes: Vec<_> = items(&chats).iter().filter_map(failure::of_item).map(|found| found.class).collect();
    assert_eq!(classes, [FailureClass::Correction]);
    let [inferred] = &calls(items(&chats))[..] else { panic!("one call belongs to this turn") };
    assert!(inferred.inferred && inferred.result.as_ref().unwrap().text == "new");

    let with_span = calls(items(&[chats[0].clone(), span(3, 0, json!({"gen_ai.operation.name": "execute_tool"}))]));
    assert_eq!(with_span.iter().map(|call| call.inferred).collect::<Vec<_>>(), [false]);
}

#[test]
fn attributes_name_the_scope_run_and_skill() {
    assert_eq!(map(&[span(1, 0, json!({}))]).transcripts[0].scope, "shop");
    let own = json!({"tianwen.scope": "s", "tianwen.run_id": "r", "tianwen.skill.name": "notes", "tianwen.skill.version": "v"});
    let run = map(&[span(1, 0, own)]).transcripts.remove(0);
    assert_eq!([&run.scope, &run.run_id, &run.source.unwrap().session], ["s", "r", TRACE]);
    assert!(
        matches!(&run.items[0].content, Some(Content::SkillUse(skill)) if skill.name == "notes" && skill.version == "v")
    );
}

#[test]
fn an_evaluation_is_an_outcome_as_an_event_or_a_log_record() {
    for (name, field, value, outcome) in [
        ("accuracy", "score.label", json!("Pass"), Outcome::Met),
        ("accuracy", "score.value", json!(0), Outcome::NotMet),
        ("toxicity", "score.value", json!(0), Outcome::Met),
        ("stars", "score.value", json!(3), Outcome::Unspecified),
    ] {
        let attributes = json!({"gen_ai.evaluation.name": name, format!("gen_ai.evaluation.{field}"): value});
        let mut judged = span(1, 0, json!({}));
        judged["events"] = json!([{"name": "gen_ai.evaluation.result", "attributes": attributes}]);
        assert_eq!(map(&[judged]).transcripts[0].outcome(), outcome);

        let request = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [span(1, 0, attributes), {"body": {"stringValue": "no trace"}}]}]}]});
        let mapped = otlp::from_json(Signal::Logs, request.to_string().into(), identity).unwrap();
        assert_eq!((mapped.transcripts[0].outcome(), mapped.rejected), (outcome, 1));
    }
}

#[test]
fn a_model_call_without_content_names_the_setting() {
    let mut attributes = json!({"gen_ai.operation.name": "chat"});
    let seen = map(&[span(1, 0, attributes.clone())]).arrivals[0].content;
    assert!(matches!(seen, ContentSeen::Missing(setting) if setting.contains("CAPTURE_MESSAGE_CONTENT")));
    attributes["gen_ai.input.messages"] = json!([{"role": "user"}]);
    assert_eq!(map(&[span(1, 0, attributes)]).arrivals[0].content, ContentSeen::Present);
}

#[test]
fn a_key_among_the_call_parameters_is_masked_alone() {
    let mut run = map(&[span(1, 0, json!({"llm.invocation_parameters": r#"{"api_key": "made-up", "top_p": 1}"#}))])
        .transcripts
        .remove(0);
    mask::transcript(&mut run);
    let Some(Content::Step(step)) = &run.items[0].content else { panic!("a span is a step") };
    assert_eq!(step.attributes["llm.invocation_parameters"], r#"{"api_key": "[masked]", "top_p": 1}"#);
}

#[test]
fn bad_spans_are_counted_and_bad_requests_refused() {
    let mapped =
        map(&[span(0, 0, json!({})), json!({"traceId": "zz", "spanId": "0000000000000001"}), span(1, 0, json!({}))]);
    assert_eq!((mapped.rejected, mapped.transcripts[0].items.len()), (2, 1));
    assert_eq!(otlp::from_json(Signal::Traces, "{}".into(), identity).unwrap(), Mapped::default());
    for body in ["", "[]", "{\"resourceSpans\": [", "{\"resourceSpans\": [7]}", "{\"resourceSpans\": \"none\"}"] {
        assert!(otlp::from_json(Signal::Traces, body.to_owned().into(), identity).is_err(), "{body}");
    }
}
