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
        pub is_error: Raw<'a>,
    }

    pub(super) struct Tokens {
        #[serde(alias = "prompt_tokens")]
        input_tokens: Raw<'a>,
        #[serde(alias = "completion_tokens")]
        output_tokens: Raw<'a>,
        cache_read_input_tokens: Raw<'a>,
        cache_creation_input_tokens: Raw<'a>,
        #[serde(alias = "prompt_tokens_details")]
        input_tokens_details: Option<Details<'a>>,
        total_tokens: Raw<'a>,
    }

    struct Details {
        cached_tokens: Raw<'a>,
    }
}

impl Blocks<'_> {
    /// The text, with a mark in place of each image.
    pub(super) fn into_text(self) -> String {
        let mut text = String::from(self.text);
        for block in self.list {
            let part = if block.r#type.contains("image") { "[image]".to_owned() } else { block.text.into() };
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
        let (read, written) = (self.cache_read_input_tokens.count(), self.cache_creation_input_tokens.count());
        let cached = self.input_tokens_details.as_ref().map_or(0, |details| details.cached_tokens.count());
        // Anthropic leaves cached tokens out of the input. OpenAI, which alone gives a total, includes them.
        let apart = if self.total_tokens.is_some() { 0 } else { read.saturating_add(written) };
        let input = self.input_tokens.count().saturating_add(apart);
        items::usage(model, input, self.output_tokens.count(), [read.max(cached), written])
    }
}

/// A message, where one in the user's role that opens with a runtime's tag or stock phrase is a notice.
pub(super) fn spoken(role: Role, text: String) -> Content {
    let notice = re!(r"(?x) ^\s*(?: <(?:[a-z]+[-_][a-z_-]+|skill|system|INSTRUCTIONS|permissions\ instructions)[\s>]
        | \[(?:Request\ interrupted|SYSTEM|System) | \#\ AGENTS\.md\ instructions | Caveat:\ The\ messages\ below
        | This\ session\ is\ being\ continued | \w+\ hook\ feedback: | Background\ (?:command|task|job)\ )");
    items::message(if role == Role::User && notice.is_match(&text) { Role::Notice } else { role }, text)
}
