//! The one door: from a token to a caller, and whether that caller may make this call.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    sync::Arc,
    task::Poll,
};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, header::AUTHORIZATION},
    middleware::{self, Next},
    response::Response,
};
use futures::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tianwen_proto::{
    Fault, Home, Problem, Result,
    access::{AGENT_HEADER, Needs, new_secret},
    text::Word,
    v1::{Token, TokenRole},
};
use tonic::{Status, service::Routes};

use super::{
    Caller, OWNER,
    view::{SECRETS, TOKENS},
};
use crate::engine::{Engine, now};

/// Marks a request as the console's, made for the holder of the token with this id, or without one for the owner. It is
/// no header, so it cannot come from outside.
#[derive(Clone)]
pub struct Browser(pub String);

pub struct Guard {
    engine: Arc<Engine>,
    owner: Arc<Caller>,
    owner_digest: Vec<u8>,
}

impl Guard {
    pub fn new(engine: Arc<Engine>, owner_token: &str) -> Arc<Self> {
        let owner_digest = engine.keys.digest(&[owner_token.as_bytes()]);
        Arc::new(Self { engine, owner: Caller::built_in(OWNER, TokenRole::Admin), owner_digest })
    }

    pub fn before(self: Arc<Self>, routes: Routes) -> Routes {
        Routes::from(routes.into_axum_router().layer(middleware::from_fn_with_state(self, Self::serve))).prepare()
    }

    async fn serve(State(guard): State<Arc<Self>>, request: Request, next: Next) -> Response {
        let needs = Needs::of(request.uri().path());
        let admitted = match request.extensions().get() {
            Some(browser) => guard.behind(browser).and_then(|caller| permit(caller, &needs)),
            None => guard.admit(request.headers(), &needs),
        };
        let caller = match guard.unless_standing_by(request.uri().path(), admitted) {
            Ok(caller) => caller,
            Err(problem) => return Status::from(problem).into_http(),
        };
        let response = caller.clone().awaits(next.run(request)).await;
        if needs.is_stream { response.map(|body| guard.escort(caller, body)) } else { response }
    }

    /// A daemon that stands by answers only about itself.
    fn unless_standing_by(&self, path: &str, admitted: Result<Arc<Caller>>) -> Result<Arc<Caller>> {
        let Err(standby) = self.engine.ensure_active() else { return admitted };
        match admitted {
            // It may not know the token yet. Why it stands by is not for strangers.
            Err(_) => Err(Problem { message: "this daemon is not active".to_owned(), ..standby }),
            Ok(_) if path.starts_with("/tianwen.v1.Daemon/") || path == "/tianwen.v1.Operations/GetMetrics" => admitted,
            Ok(_) => Err(standby),
        }
    }

    /// Only keyed digests are compared, so the time that this takes says nothing about a token.
    pub fn admit(&self, headers: &HeaderMap, needs: &Needs) -> Result<Arc<Caller>> {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, secret)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(turned_away("the token is missing"));
        };
        let digest = self.engine.keys.digest(&[secret.trim().as_bytes()]);
        let mut caller = if digest == self.owner_digest { self.owner.clone() } else { self.holder(&digest)? };
        if caller.role == TokenRole::Agent || headers.contains_key(AGENT_HEADER) {
            if !needs.for_agents {
                return Err(Problem::forbidden("an agent may not do this").hint("leave it to a person"));
            }
            caller = caller.agent();
        }
        permit(caller, needs)
    }

    /// No page needs an admin, so no browser is one.
    pub fn behind(&self, Browser(token_id): &Browser) -> Result<Arc<Caller>> {
        let holder = match token_id.as_str() {
            "" => self.owner.clone(),
            id => Caller::holding(self.engine.read(|view| in_force(view.get(&TOKENS, id)))?),
        };
        let role = if holder.role == TokenRole::Admin { TokenRole::Approver } else { holder.role };
        Ok(Arc::new(Caller { role, is_browser: true, ..(*holder).clone() }))
    }

    fn holder(&self, digest: &[u8]) -> Result<Arc<Caller>> {
        let token = self.engine.read(|view| Ok(view.get(&SECRETS, digest).and_then(|id| view.get(&TOKENS, id))))?;
        in_force(token).map(Caller::holding)
    }

    /// A stream is read after its handler has returned. It is still read as its caller, and it ends with their token
    /// or with this daemon's term.
    fn escort(self: Arc<Self>, caller: Arc<Caller>, body: Body) -> Body {
        let (mut frames, reader) = (BodyStream::new(body), caller.clone());
        let mut deposed = self.engine.deposed().boxed().fuse();
        let frames = stream::poll_fn(move |context| match deposed.poll_unpin(context) {
            Poll::Ready(problem) => Poll::Ready(Some(Err(problem))),
            Poll::Pending => reader.clone().does(|| frames.poll_next_unpin(context)).map(|frame| frame.map(Ok)),
        });
        Body::new(StreamBody::new(frames.map(move |frame| match self.confirm(&caller).and(frame) {
            Ok(frame) => frame,
            Err(problem) => {
                let mut trailers = HeaderMap::new();
                Status::from(problem).add_header(&mut trailers).map_err(axum::Error::new)?;
                Ok(Frame::trailers(trailers))
            }
        })))
    }

    fn confirm(&self, caller: &Caller) -> Result<()> {
        if caller.token_id.is_empty() {
            return Ok(());
        }
        self.engine.read(|view| in_force(view.get(&TOKENS, &caller.token_id)).map(drop))
    }
}

fn permit(caller: Arc<Caller>, needs: &Needs) -> Result<Arc<Caller>> {
    let lacking = if !needs.is_met_by(caller.role) {
        let least: Vec<_> = needs.least().iter().map(|role| role.word()).collect();
        format!("has the role {}, and this needs {}", caller.role.word(), least.join(" or "))
    } else if needs.every_scope() && caller.scopes.is_some() {
        "is limited to some scopes, and this is about all of them".to_owned()
    } else {
        return Ok(caller);
    };
    Err(Problem::forbidden(format!("the token of {} {lacking}", caller.actor)))
}

fn in_force(token: Option<Token>) -> Result<Token> {
    match token {
        None => Err(turned_away("the token is wrong")),
        Some(token) if token.revoked => Err(turned_away("the token was revoked")),
        Some(token) if token.expires_us != 0 && token.expires_us <= now() => Err(turned_away("the token has expired")),
        Some(token) => Ok(token),
    }
}

fn turned_away(why: &str) -> Problem {
    Problem::new(Fault::Unauthenticated, why)
        .hint("get one from `tianwen token issue`, and set TIANWEN_TOKEN or send `authorization: Bearer TOKEN`")
}

/// The credential of the commands on this machine. It is made if it is missing.
pub fn owner_token(home: &Home) -> io::Result<String> {
    if let Some(token) = fs::read_to_string(home.token()).ok().filter(|token| !token.trim().is_empty()) {
        return Ok(token.trim().to_owned());
    }
    let token = new_secret();
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(home.token())?;
    file.write_all(token.as_bytes()).map(|()| token)
}
