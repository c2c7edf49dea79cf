//! What is masked, what is left alone, and what makes a Skill be refused.

use proptest::{prelude::*, test_runner::RngSeed};
use tianwen_proto::{
    limits::TEXT_BYTES,
    v1::{Item, Step, Transcript, item::Content},
};
use tianwen_transcript::mask;

/// Keys are put together here, so that this file holds none for a scanner to find.
const RANDOM: &str = "q7Zr2Lk9Wm4Tb8Xc1Vn6Hd3Js5Pf0GaE7uYi";

fn private_key(newline: &str) -> String {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} RSA PRIVATE KEY-----"));
    [&begin, RANDOM, RANDOM, "Zg==", &end].join(newline)
}

#[test]
fn keys_are_masked_by_their_shape() {
    let prefixes = ["sk-", "sk-ant-api03-", "sk-proj-", "ghp_", "github_pat_", "hf_", "AIza", "xoxb-12-", "sk_live_"];
    let others = [format!("AKIA{}", RANDOM[..16].to_uppercase()), format!("eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}")];
    let keys = prefixes.iter().map(|prefix| format!("{prefix}{RANDOM}")).chain(others);
    for key in keys.chain(["\n", "\\n", "\\\\n"].map(private_key)) {
        for before in ["", "use ", "line\\n", "密钥", "%3D"] {
            assert_eq!(mask::text(&format!("{before}{key}, then")), format!("{before}[masked], then"));
        }
        assert_eq!(mask::find(&format!("one\ntwo {key}\n")).map(|secret| secret.line), Some(2), "{key}");
    }
    assert!(!mask::text(&private_key("\n    12→")[..100]).contains(RANDOM));
}

#[test]
fn values_are_masked_by_their_name() {
    for text in [
        r#"{"model": "m", "api_key": "@", "max_tokens": 100}"#,
        r#"{"params": "{\"apiKey\":\"@\",\"n\":1}"}"#,
        r#""{\\\"client_secret\\\": \\\"@\\\", \\\"n\\\": 1}""#,
        "export DB_PASSWORD=@\nls",
        "GITHUB_TOKEN=@ make",
        "password: @\nuser: a",
        "password: str = '@'",
        "env['API_KEY'] = '@'",
        "Authorization: Bearer @",
        "-H 'Authorization: Basic @' -v",
        "X-Api-Key: @",
        "login --password @ --user a",
        "curl -s -u admin:@ localhost",
        "Server=db;Password=@;Port=1",
        "<password>@</password>",
        "mysql -u root -p@ shop",
        "my password is @.",
        "密码是 @，请登录",
        "next=api_key%3D@%26a",
        r#"{"name": "API_KEY", "value": "@"}"#,
        "/v1?access_token=@&page=2",
    ] {
        for secret in [RANDOM, "hunter2x"] {
            assert_eq!(mask::text(&text.replace('@', secret)), text.replace('@', "[masked]"));
        }
    }
    assert_eq!(mask::text("postgres://app:p@ss!@db:5432/x"), "postgres://app:[masked]@db:5432/x");
    assert_eq!(mask::text(r#"password = "open sesame" # a"#), r#"password = "[masked]" # a"#);
    assert_eq!(mask::text("DB_PASSWORD=a$(b);c&d\nX=1"), "DB_PASSWORD=[masked]\nX=1");
    assert_eq!(mask::text(&format!("https://{RANDOM}@host/a")), "https://[masked]@host/a");
    assert_eq!(mask::text("secret_key = qZrLkWmTbXcVnHdJsPfGaEuYi"), "secret_key = [masked]");
    assert_eq!(mask::text("password: letmein\n"), "password: [masked]\n");
    assert_eq!(mask::text("Cookie: a=1; sid=2\nHost: h"), "Cookie: [masked]\nHost: h");
}

#[test]
fn code_and_prose_are_left_alone() {
    for text in [
        "max_tokens: 100, \"input_tokens\": 123456789012345",
        "api_key = os.environ[\"OPENAI_API_KEY\"]",
        "Client(api_key=api_key, password=pw)",
        "apiKey: process.env.API_KEY,",
        "def login(password: str, token: Optional[str] = None):",
        "secret = load_secret()",
        "password = entered",
        "auth = base64.b64encode(pair)",
        "secret = configuredSigningSecretForTheTenant",
        "the password is required",
        "API_KEY=os.getenv(NAME)\n",
        "if password == other {",
        "API_KEY=${API_KEY} TOKEN=$TOKEN PWD=/home/a1/project22",
        "\"next_page_token\": \"q7Zr2Lk9Wm4Tb8Xc1\"",
        "task-runner-0123456789abcdef01234 and sk-learn-pipeline-examples",
        "http://localhost:8080/a@b and ssh://git@host:22/x",
        "the bearer of bad news",
        "input(\"Password: \")",
    ] {
        assert_eq!(mask::text(text), text);
    }
}

#[test]
fn stand_ins_do_not_get_a_skill_refused() {
    for text in [
        "sk-ant-...",
        "sk-ant-api03-xxxxxxxxxxxxxxxxxxxxxxxx",
        "API_KEY=YOUR_API_KEY",
        "postgres://user:password@host",
        "postgres://postgres:postgres@localhost",
        "password: \"hunter2\"",
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
    ] {
        assert_eq!(mask::find(text), None, "{text}");
    }
    assert!(mask::find(&format!("api_key = \"{RANDOM}\"")).is_some());
}

#[test]
fn a_transcript_is_masked_and_then_shortened() {
    let attributes = [("http.request.header.authorization", "Basic abc"), ("max_tokens", "100")];
    let step = Step {
        input: format!("head {} {} tail", private_key("\n"), "天".repeat(TEXT_BYTES)),
        attributes: attributes.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        ..Step::default()
    };
    let mut transcript = Transcript::default();
    transcript.items.push(Item { content: Some(Content::Step(step)), ..Item::default() });
    mask::transcript(&mut transcript);
    let Some(Content::Step(step)) = &transcript.items[0].content else { panic!("the step is gone") };
    assert!(step.input.starts_with("head [masked] 天") && step.input.ends_with("天 tail"));
    assert!(step.input.len() <= TEXT_BYTES && step.input.contains(" bytes left out]"));
    assert_eq!(step.attributes.values().collect::<Vec<_>>(), ["[masked]", "100"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn masking_twice_is_masking_once(parts in prop::collection::vec(prop::sample::select(vec![
        RANDOM, "sk-", "ghp_", "password", "API_KEY", "token", "--", "Bearer ", "Cookie", "curl -u ", "a://", "=", ":",
        ": ", "\"", "\\\"", "'", "@", " ", "\n", "天", "x1", "[masked]", "-----BEGIN PRIVATE KEY-----", ">", "</", "&",
    ]), 0..16)) {
        let text = parts.concat();
        let once = mask::text(&text);
        prop_assert_eq!(mask::text(&once), &*once);
    }
}

#[test]
fn personal_data_is_masked_by_its_shape_and_other_numbers_stay() {
    let personal = tianwen_transcript::mask::Personal::new(true, &[r"CUST-\d+".to_owned()]).unwrap();
    let masked = |text: &str| {
        let mut text = text.to_owned();
        personal.mask(&mut text);
        text
    };
    let personal = [
        "a.b+c@mail.example.org",
        "ann%40example.org",
        "+44 20 7946 0958",
        "+14155550132",
        "(415) 555-0132",
        "415.555.0132",
        "13800138000",
        "020 7946 0958",
        "4111 1111 1111 1111",
        "378282246310005",
        "221B Baker Street",
        "203.0.113.9",
        "CUST-1042",
    ];
    for data in personal {
        for (before, after) in [("reach me: ", ". Thanks"), (r#"{"to":"x\n"#, r#"\n"}"#), ("联系", "谢谢"), ("", "")]
        {
            assert_eq!(masked(&format!("{before}{data}{after}")), format!("{before}[masked]{after}"));
        }
    }
    let innocent = "at 2026-01-04 12:30:00.123456, 1760000000123 ms, 4111 1111 1111 1112, v1.2.3, 127.0.0.1:8080, \
        react@18.2.0, 1.4111111111111111, 550e8400-e29b-41d4-a716-446655440000, @@ -10,7 +10,8 @@, 3 Files Changed";
    assert_eq!(masked(innocent), innocent);
    for pattern in ["(", "x*"] {
        assert!(tianwen_transcript::mask::Personal::new(false, &[pattern.to_owned()]).is_err());
    }
}
