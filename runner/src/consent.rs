//! Nothing of a scope's real work goes to a model or a program until a person has agreed to that recipient.
//!
//! Whatever sends recorded text calls [`ensure`] just before it does, so a revocation holds from the next call on.

use tianwen_proto::{
    Client, Problem, Result,
    v1::{GiveConsentRequest, ListConsentsRequest, Receipt},
};

use crate::model::Model;

impl Model {
    /// The same provider's name at another address is another recipient.
    pub fn recipient(&self) -> String {
        let origin = reqwest::Url::parse(self.url()).map(|url| url.origin().ascii_serialization());
        format!("{} at {}", self.provider().name, origin.unwrap_or_default())
    }
}

pub async fn is_given(client: &Client, scope: &str, recipient: &str) -> Result<bool> {
    let listed = client.list_consents(ListConsentsRequest { scope: scope.to_owned() }).await?;
    Ok(listed.consents.iter().any(|consent| consent.scope == scope && consent.recipient == recipient))
}

/// Only for what a person has just typed or confirmed.
pub async fn give(client: &Client, scope: &str, recipient: &str) -> Result<Receipt> {
    let (scope, recipient) = (scope.to_owned(), recipient.to_owned());
    client.give_consent(GiveConsentRequest { scope, recipient, ..Default::default() }).await
}

pub async fn ensure(client: &Client, scope: &str, recipient: &str) -> Result<()> {
    match is_given(client, scope, recipient).await? {
        true => Ok(()),
        false => Err(lacking(scope, recipient)),
    }
}

pub fn lacking(scope: &str, recipient: &str) -> Problem {
    Problem::input(format!("nobody has agreed that {recipient} may read the real work of scope `{scope}`"))
        .reason("no-consent")
        .hint("to agree: tianwen consent grant --runtime NAME, or --provider NAME")
}
