//! A message's content and token counts as the model APIs write them, which most logs keep as they are.

use tianwen_proto::v1::{Role, Usage, item::Content};

use crate::{
    items,
    json::{Loose, Raw, Text, shapes},
    re,
};

pub(super) type Blocks<'a> = Loose<'a, Block<'a>>;

shapes! {
    pub(super) struct Block {
        pub r#type: Text<'a>,
        pub text: Text<'a>,
        pub id: Text<'a>,
        pub name: Text<'a>,
        pub input: Raw<'a>,
        pub tool_use_id: Text<'a>,
        pub content: Blocks<'a>,
        #[serde(alias = "isError")]
        pub is_error: Raw<'a>,
    }

    pub(super) struct Tokens {
        prompt_tokens: Raw<'a>,
        input_tokens: Raw<'a>,
        completion_tokens: Raw<'a>,
        output_tokens: Raw<'a>,
        cache_read_input_tokens: Raw<'a>,
        cache_creation_input_tokens: Raw<'a>,
        prompt_tokens_details: Raw<'a>,
        input_tokens_details: Raw<'a>,
    }
}

impl<'a> Blocks<'a> {
    pub(super) fn of_text(text: Text<'a>) -> Self {
        Self { text: Text::default(), list: vec![Block { r#type: Text("text".into()), text, ..Block::default() }] }
    }

    /// The text, with a mark in place of each image.
    pub(super) fn into_text(self) -> String {
        let mut text = String::from(self.text);
        for block in self.list {
            let part = match &*block.r#type {
                kind if kind.contains("image") => "[image]".to_owned(),
                "reasoning" => continue,
                _ if block.text.is_empty() => block.content.into_text(),
                _ => block.text.into(),
            };
            if text.is_empty() {
                text = part;
            } else if !part.is_empty() {
                text.extend(["\n", &part]);
            }
        }
        text
    }
}

impl Tokens<'_> {
    pub(super) fn usage(&self, model: &str) -> Usage {
        let (input, output) =
            (self.prompt_tokens.or(self.input_tokens).count(), self.completion_tokens.or(self.output_tokens).count());
        let (read, written) = (self.cache_read_input_tokens.count(), self.cache_creation_input_tokens.count());
        // Under Anthropic's names the input leaves out cached tokens, and under OpenAI's it includes them.
        if !self.prompt_tokens.is_some() && !self.input_tokens_details.is_some() {
            return items::usage_with_cache_apart(model, [input, output, read, written]);
        }
        let cached = self.prompt_tokens_details.or(self.input_tokens_details).at(&["cached_tokens"]).count();
        items::usage(model, input, output, [read.max(cached), written])
    }
}

pub(super) fn role(name: &str) -> Option<Role> {
    match name.to_ascii_lowercase().as_str() {
        "system" | "developer" => Some(Role::System),
        "user" | "human" => Some(Role::User),
        "assistant" | "agent" | "model" | "ai" => Some(Role::Assistant),
        _ => None,
    }
}

/// A message, where one in the user's role that opens with a runtime's tag or stock phrase is a notice. So is a
/// command to Tianwen, which is neither a task nor a correction.
pub(crate) fn spoken(role: Role, text: String) -> Content {
    let notice = re!(r"(?x) ^\s*(?: <(?:[a-z]+[-_][a-z_-]+|skill|system|INSTRUCTIONS|permissions\ instructions)[\s>]
        | \[(?:Request\ interrupted|SYSTEM|System) | \#\ AGENTS\.md\ instructions | Caveat:\ The\ messages\ below
        | [/$]tianwen-(?:goal|feedback) | Tianwen\ command:
        | Observation:\n | This\ session\ is\ being\ continued | \w+\ hook\ feedback: | Background\ (?:command|task|job)\ )");
    items::message(if role == Role::User && notice.is_match(&text) { Role::Notice } else { role }, text)
}
