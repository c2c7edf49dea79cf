//! What the console's port answers.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{Path, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use include_dir::{Dir, include_dir};
use serde_json::{Value, json};
use tianwen_proto::{AT_HEADER, Fault, Problem, Result, text::Word};
use tokio::net::TcpListener;
use tonic::service::Routes;

use super::{Passes, bridge, pass::Kind};
use crate::{
    access::{Browser, Guard},
    engine::now,
};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/web");

/// Even if recorded text did get into a page as markup, it could run nothing and send nothing away.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(Clone)]
struct Site {
    api: Router,
    guard: Arc<Guard>,
    passes: Arc<Passes>,
}

/// `api` has the `guard` in front of it already.
pub async fn serve(
    listener: TcpListener,
    api: Routes,
    guard: Arc<Guard>,
    passes: Arc<Passes>,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let routes = Router::new()
        .route("/session", post(sign_in).delete(sign_out))
        .route("/api/{*call}", post(call))
        .fallback(get(file))
        .layer(middleware::from_fn(door))
        .with_state(Site { api: api.into_axum_router(), guard, passes });
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    _ = axum::serve(listener, routes).with_graceful_shutdown(stop).await;
}

async fn door(request: Request, next: Next) -> Response {
    let mut response = match is_at_home(request.headers()) {
        true => next.run(request).await,
        false => {
            answer(Err(Problem::new(Fault::Forbidden, "the request comes from another site, or names another host")
                .hint("open the console with `tianwen console`")))
        }
    };
    let headers = [
        ("content-security-policy", POLICY),
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
    ];
    headers
        .into_iter()
        .for_each(|(name, value)| _ = response.headers_mut().insert(name, HeaderValue::from_static(value)));
    response
}

/// Another host name is how a stranger's page would come here, after pointing that name at this machine.
fn is_at_home(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("unreadable"));
    let Some(host) = text("host").and_then(|host| host.parse::<Authority>().ok()) else { return false };
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|name| host.host().eq_ignore_ascii_case(name))
        && text("origin").is_none_or(|origin| origin.eq_ignore_ascii_case(&format!("http://{host}")))
        // A link on another site may lead here, since opening a page does nothing.
        && (matches!(text("sec-fetch-site"), None | Some("same-origin" | "none"))
            || text("sec-fetch-dest") == Some("document"))
}

/// These are the same for everyone, and hold nothing of the ledger.
async fn file(uri: Uri) -> Response {
    let path = Some(uri.path().trim_start_matches('/')).filter(|path| !path.is_empty()).unwrap_or("index.html");
    let Some(file) = FILES.get_file(path) else { return answer(Err(Problem::not_found("there is no such page"))) };
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], file.contents()).into_response()
}

async fn sign_in(State(site): State<Site>, headers: HeaderMap) -> Response {
    let token_id = site.passes.spend(Kind::Link, pass(&headers), now());
    let token_id = token_id.ok_or_else(|| signed_out("this link was used already, or has expired"));
    answer(token_id.and_then(|token_id| {
        let caller = site.guard.behind(&Browser(token_id.to_owned()))?;
        let pass = site.passes.issue(Kind::Session, token_id, now());
        Ok(json!({ "pass": pass, "actor": caller.actor, "role": caller.role.word() }))
    }))
}

async fn sign_out(State(site): State<Site>, headers: HeaderMap) -> StatusCode {
    site.passes.spend(Kind::Session, pass(&headers), now());
    StatusCode::NO_CONTENT
}

async fn call(State(site): State<Site>, Path(name): Path<String>, headers: HeaderMap, json: Bytes) -> Response {
    answer(match site.passes.holder(Kind::Session, pass(&headers), now()) {
        Some(id) => bridge::call(site.api, &name, &json, Browser(id.to_owned()), headers.get(AT_HEADER)).await,
        None => Err(signed_out("you are not signed in")),
    })
}

fn pass(headers: &HeaderMap) -> &str {
    headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "))
        .unwrap_or_default()
}

fn signed_out(why: &str) -> Problem {
    Problem::new(Fault::Unauthenticated, why).hint("sign in with `tianwen console`")
}

/// An error has the shape that `--json` gives it.
fn answer(result: Result<Value>) -> Response {
    let (status, json) = match result {
        Ok(json) => (StatusCode::OK, json),
        Err(Problem { fault, reason, message, hint }) => {
            let status = match fault {
                Fault::Input => StatusCode::BAD_REQUEST,
                Fault::NotFound => StatusCode::NOT_FOUND,
                Fault::Refused | Fault::Conflict => StatusCode::CONFLICT,
                Fault::Unauthenticated => StatusCode::UNAUTHORIZED,
                Fault::Forbidden => StatusCode::FORBIDDEN,
                Fault::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
                Fault::Full => StatusCode::INSUFFICIENT_STORAGE,
                Fault::Broken => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (status, json!({ "error": { "reason": reason, "message": message, "hint": hint } }))
        }
    };
    (status, [(header::CONTENT_TYPE, "application/json")], json.to_string()).into_response()
}
