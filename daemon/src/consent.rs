//! Who may be sent the text of a scope's real work. The daemon only keeps the record; workers ask it before they send.

use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    Result,
    v1::{
        Consent, GiveConsentRequest, ListConsentsRequest, ListConsentsResponse, Receipt, RevokeConsentRequest,
        consents_server::Consents, event::Fact,
    },
};
use tonic::Request;

use crate::{
    engine::Tx,
    ids::{self, check_name, made},
    service::{Reply, Service},
};

/// Those that stand.
const CONSENTS: Table<Consent> = Table::new(110).guarded(|view, consent| view.sees(&consent.scope));

pub fn apply(view: &mut View, fact: &Fact) {
    match fact {
        Fact::ConsentGiven(consent) => view.put(&CONSENTS, &consent.id, consent),
        Fact::ConsentRevoked(consent) => view.remove(&CONSENTS, &consent.id),
        _ => {}
    }
}

fn give(tx: &mut Tx, GiveConsentRequest { scope, recipient, .. }: GiveConsentRequest) -> Result<Receipt> {
    check_name(&scope, "a scope")?;
    check_name(&recipient, "a recipient")?;
    let id = ids::derive("consent", &[&scope, &recipient]);
    if tx.get(&CONSENTS, &id).is_none() {
        tx.record(Fact::ConsentGiven(Consent { id: id.clone(), scope, recipient }));
    }
    made(&id)
}

fn revoke(tx: &mut Tx, request: RevokeConsentRequest) -> Result<Receipt> {
    let consent = ids::find(tx, &CONSENTS, "consent", &request.consent_id)
        .map_err(|problem| problem.hint("see those that stand: tianwen consent list"))?;
    tx.record(Fact::ConsentRevoked(consent.clone()));
    made(&consent.id)
}

#[tonic::async_trait]
impl Consents for Service {
    async fn give_consent(&self, request: Request<GiveConsentRequest>) -> Reply<Receipt> {
        self.write(request, give).await
    }

    async fn revoke_consent(&self, request: Request<RevokeConsentRequest>) -> Reply<Receipt> {
        self.write(request, revoke).await
    }

    async fn list_consents(&self, request: Request<ListConsentsRequest>) -> Reply<ListConsentsResponse> {
        let scope = &request.get_ref().scope;
        let is_wanted = |consent: &Consent| scope.is_empty() || consent.scope == *scope;
        self.read(|view| Ok(ListConsentsResponse { consents: view.scan(&CONSENTS, ()).filter(is_wanted).collect() }))
    }
}
