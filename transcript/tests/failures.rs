//! What counts as a failure, and which failures are of one kind.

use proptest::{prelude::*, test_runner::RngSeed};
use tianwen_proto::v1::{FailureClass, Item, Message, Role, ToolCall, ToolResult, item::Content};
use tianwen_transcript::failure::{check_title, of_item, pattern, title};

fn found(content: Content) -> Option<(FailureClass, String)> {
    of_item(&Item { content: Some(content), ..Item::default() }).map(|found| (found.class, found.text.to_owned()))
}

fn said(role: Role, reply: bool, text: &str) -> Option<FailureClass> {
    found(Content::Message(Message { role: role.into(), text: text.into(), reply })).map(|found| found.0)
}

fn failed(text: &str) -> (FailureClass, String) {
    let result = Some(ToolResult { text: text.into(), is_error: true });
    found(Content::ToolCall(ToolCall { tool: "shell".into(), result, ..ToolCall::default() }))
        .expect("an error is a failure")
}

#[test]
fn only_a_persons_reply_is_a_correction() {
    for text in [
        "No, use pnpm.",
        "No! Run the linter first",
        "We never commit to main",
        "we use uv in this repo",
        "Stop. Do not restart the server",
        "That’s not what I asked for",
        "you forgot the changelog again",
        "Use tabs, not spaces",
        "不对，应该用 pnpm",
        "我说过不要改测试",
    ] {
        assert_eq!(said(Role::User, true, text), Some(FailureClass::Correction), "{text}");
        assert_eq!(said(Role::User, false, text), None, "an opening prompt: {text}");
        assert_eq!(said(Role::Notice, true, text), None, "a notice: {text}");
    }
    for text in [
        "No, I do not want a receipt.",
        "Don't worry about it",
        "Now add a stop button",
        "```\nstop here\n```",
        "好的，继续",
    ] {
        assert_eq!(said(Role::User, true, text), None, "{text}");
    }
}

#[test]
fn a_runtimes_own_errors_are_classed_apart() {
    for text in [
        "<tool_use_error>File has not been read yet.</tool_use_error>",
        "aborted by user after 2.1s",
        "Tool execution aborted",
    ] {
        assert_eq!(failed(text).0, FailureClass::Runtime, "{text}");
    }
    for text in ["Exit code 1\nopen: Permission denied", "Exit code 1\n3 tests\nFAIL: the user rejected the offer"] {
        assert_eq!(failed(text).0, FailureClass::Tool, "{text}");
    }
    let refusal = "The user doesn't want to proceed. To tell you how to proceed, the user said:\nask me first";
    assert_eq!(failed(refusal), (FailureClass::Correction, "ask me first".into()));
}

/// Each row: a title, and errors that are of one kind with it and of no other.
#[test]
fn errors_group_by_what_went_wrong() {
    let kinds: &[(&str, &[&str])] = &[
        (
            "order <id> was shipped on <time>",
            &["Error: order A17 was shipped on 2031-02-03", "order ord_99 was shipped on 2030-01-01T10:00:00Z"],
        ),
        (
            "shell: KeyError: <value>",
            &[
                "Exit code 1\nTraceback (most recent call last):\n  File \"a.py\", line 3\n    raise Error: x\nKeyError: 'sku'",
                "KeyError: 'name'",
            ],
        ),
        (
            "error[E0308]: mismatched types",
            &[
                "   Compiling a v0.1.0\nwarning: unused\nerror[E0308]: mismatched types\n --> src/a.rs:1:2",
                "\x1b[31merror[E0308]\x1b[0m: mismatched types",
            ],
        ),
        (
            "cat: <path>: No such file or directory",
            &[
                "Wall time: 0.1 seconds\nProcess exited with code 1\nOutput:\ncat: a/b.txt: No such file or directory",
                "cat: c.md: No such file or directory\n[exit code: 1]",
            ],
        ),
        (
            "quota of <n> calls is used up",
            &[
                r#"{"error": {"message": "quota of 50 calls is used up", "id": "x"}}"#,
                "Quota of 1,000 calls is used up.",
            ],
        ),
        ("HTTP 502 from <url>", &["HTTP 502 from https://a.test/x?y=1", "HTTP 502 from http://b.test"]),
        ("HTTP 404 from <url>", &["HTTP 404 from https://a.test/x"]),
        ("订单 <id> 不存在", &["订单 A123 不存在", "订单B77不存在"]),
        (
            "booking <id> has <n> errors in it",
            &["booking X4Y9Z2 has 2 errors in it", "booking QWRTZP has 1 error in it"],
        ),
        ("no account for <address>", &["no account for a@b.test", "no account for c.d@e.test"]),
        ("rm: <path>: Is a directory", &["rm: build: Is a directory", "rm: 文档/旧: Is a directory"]),
        (
            "shell: assert <n> == <n>",
            &["=== FAILURES ===\n    # error: expected\nE       assert 1 == 2\n=== 1 failed ==="],
        ),
        ("shell: rate_limited", &["rate_limited"]),
        ("shell: invalid_arguments", &["invalid_arguments"]),
        ("shell: exit code 1", &["Exit code 1", "Process exited with code 1\nOutput:\n"]),
        ("shell: exit code 2", &["Exit code 2"]),
    ];
    let mut patterns = std::collections::HashSet::new();
    for (expected, errors) in kinds {
        assert_eq!(title("shell", errors[0]), *expected);
        errors.iter().for_each(|error| assert_eq!(pattern("shell", error), pattern("shell", errors[0])));
        assert!(patterns.insert(pattern("shell", errors[0])), "{expected}");
    }
    assert_eq!(pattern("read", "disk is full"), pattern("write", "disk is full"));
    assert_ne!(pattern("read", "exit code 1"), pattern("write", "exit code 1"));
}

#[test]
fn only_status_one_with_no_output_is_silent() {
    for text in
        ["Exit code 1", "Process exited with code 1\nOutput:\n", "<returncode>1</returncode>\n<output>\n</output>"]
    {
        assert_eq!(failed(text).0, FailureClass::Silent, "{text}");
    }
    for text in ["Exit code 137", "", "Exit code 1\nwarning: no tests"] {
        assert_eq!(failed(text).0, FailureClass::Tool, "{text}");
    }
}

#[test]
fn a_checks_title_says_what_it_found() {
    for ([check, problem, detail], title) in [
        (
            ["equals", "wrong answer", "expected: billing\ngiven: sales"],
            "wrong answer, such as `sales` instead of `billing`",
        ),
        (
            ["", "the agent crashed", "exit status 1: Loading...\nKeyError: 'sku'"],
            "the agent crashed, as in: KeyError: 'sku'",
        ),
        (
            ["make test", "exit status 2: cc -c a.c\na.c:1:2: error: unknown type", ""],
            "`make test` failed: unknown type",
        ),
        (["ls", "exit status 2: cannot open /a/b/c/d/e.txt", ""], "`ls` failed: cannot open …/e.txt"),
        (["tone", "evaluation failed", "tone: too curt"], "tone: evaluation failed, as in: too curt"),
        (["tone", "", ""], "`tone` failed"),
    ] {
        assert_eq!(check_title(check, problem, detail), title);
    }
}

#[test]
fn notes_group_by_their_words() {
    assert_eq!(pattern("", "Don't use  NPM!"), pattern("", "don’t use `npm`"));
    assert_eq!(pattern("", "不要用 npm。"), pattern("", "不要用npm"));
    assert_ne!(pattern("", "use `pnpm`"), pattern("", "use `uv`"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_title_is_one_short_line(text in "(Error: |\n|'|[0-9]|\\PC{0,40}){0,20}") {
        let title = title("shell", &text);
        prop_assert!((1..=100).contains(&title.chars().count()) && !title.contains('\n'));
    }
}
