//! A connection to a daemon. Each unary call is a method, such as `client.get_run("run-3f9a")`.

use std::{
    fs, io,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::{net::UnixStream, time::sleep};
use tonic::{
    Request, Status,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::{
    Context, Fault, Home, Problem, Result,
    access::AGENT_HEADER,
    daemons::{Daemons, NOT_ACTIVE, STANDBY},
    limits::{MESSAGE_BYTES, PAGE_SIZE},
    v1,
};

/// How often one call may find the daemon gone before it gives up.
const REVIVALS: usize = 3;
/// How long it waits for some daemon to be active, and how long between two tries.
const FAIL_OVER: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

/// The metadata that asks for an answer as of the event with this sequence number.
pub const AT_HEADER: &str = "tianwen-at";

pub type Transport = InterceptedService<Channel, Bearer>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Client {
    daemons: Arc<Daemons>,
    bearer: Bearer,
    is_patient: bool,
    revive: Option<Arc<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>>,
}

#[derive(Clone)]
pub struct Bearer {
    token: AsciiMetadataValue,
    at: Option<u64>,
    is_agent: bool,
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.token.clone());
        if let Some(sequence) = self.at {
            request.metadata_mut().insert(AT_HEADER, sequence.into());
        }
        if self.is_agent {
            request.metadata_mut().insert(AGENT_HEADER, 1.into());
        }
        Ok(request)
    }
}

include!(concat!(env!("OUT_DIR"), "/calls.rs"));

impl Client {
    /// Connects to the daemon of `home`, if it runs.
    pub async fn local(home: &Home) -> Result<Self> {
        // In a sandbox the daemon would look like one that is still starting.
        if fs::File::open(home.token()).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            return Err(Problem::new(Fault::Unauthenticated, format!("{} may not be read", home.token().display()))
                .hint("run this as the home's owner; an agent in the sandbox cannot reach the daemon"));
        }
        let socket = home.socket();
        let connector = tower::service_fn(move |_| {
            let socket = fs::read_link(&socket).unwrap_or_else(|_| socket.clone());
            async move { io::Result::Ok(TokioIo::new(UnixStream::connect(socket).await?)) }
        });
        let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await;
        let channel = channel.map_err(|_| Problem::new(Fault::Unavailable, "the daemon is not running"))?;
        Self::new(Daemons::one(channel), &fs::read_to_string(home.token()).or_broken(home.token().display())?)
    }

    /// Connects to the daemons of one ledger, whose addresses have commas between them. Each is `HOST:PORT` or a URL.
    /// Off loopback it speaks TLS, and trusts the system's authorities, or else those in the PEM file that
    /// `TIANWEN_CA_CERT` names.
    pub async fn remote(addresses: &str, token: &str) -> Result<Self> {
        Self::new(Daemons::connect(addresses).await?, token)
    }

    fn new(daemons: Arc<Daemons>, token: &str) -> Result<Self> {
        let header = format!("Bearer {}", token.trim()).parse().or_input("the token is not plain text")?;
        let bearer = Bearer { token: header, at: None, is_agent: false };
        Ok(Self { daemons, bearer, revive: None, is_patient: false })
    }

    /// The same connection, as someone else.
    pub fn with_token(self, token: &str) -> Result<Self> {
        let bearer = Bearer { token: Self::new(self.daemons.clone(), token)?.bearer.token, ..self.bearer };
        Ok(Self { bearer, ..self })
    }

    /// The same connection, with no more rights than an agent has.
    pub fn for_agent(self) -> Self {
        Self { bearer: Bearer { is_agent: true, ..self.bearer }, ..self }
    }

    /// A call that finds the daemon gone runs `revive` and is sent again, which its idempotency key makes safe.
    pub fn reviving(self, revive: impl Fn() -> BoxFuture<'static, Result<()>> + Send + Sync + 'static) -> Self {
        Self { revive: Some(Arc::new(revive)), ..self.patient() }
    }

    /// A call that finds no active daemon is sent again, to each in turn, until one has taken over.
    pub fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    /// Has [`Self::transport`] lead to the active daemon, for a stream that is to be opened.
    pub async fn reach_active(&self) -> Result<()> {
        // Any call will do that only the active one answers, even with a refusal.
        match self.get_job("").await {
            Err(problem) if problem.fault == Fault::Unavailable => Err(problem),
            _ => Ok(()),
        }
    }

    /// Gives up when it finds the daemon gone.
    pub fn without_reviving(self) -> Self {
        Self { revive: None, is_patient: false, ..self }
    }

    /// Gets every answer as it was after event `sequence`, and may not write.
    pub fn at(self, sequence: u64) -> Self {
        Self { bearer: Bearer { at: Some(sequence), ..self.bearer }, ..self }
    }

    /// For the generated clients, which the streaming calls need.
    pub fn transport(&self) -> Transport {
        InterceptedService::new(self.daemons.current(), self.bearer.clone())
    }

    async fn call<Q: Message + Clone + 'static, A: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: Q,
    ) -> Result<A> {
        if request.encoded_len() > MESSAGE_BYTES {
            return Err(Problem::input(format!("a request may have {} MiB", MESSAGE_BYTES >> 20)));
        }
        if !self.is_patient {
            return self.send(path, request).await;
        }
        let (mut revivals, mut first_failure) = (0, None);
        loop {
            let problem = match self.send(path, request.clone()).await {
                Err(problem) if problem.fault == Fault::Unavailable => problem,
                answer => return answer,
            };
            let is_over = first_failure.get_or_insert_with(Instant::now).elapsed() > FAIL_OVER;
            match (problem.reason.as_str(), &self.revive) {
                (STANDBY, _) if !self.daemons.are_several() => return Err(problem),
                (STANDBY | NOT_ACTIVE, _) if !is_over => sleep(PAUSE).await,
                (_, None) if !is_over && self.daemons.are_worth_waiting_for() => sleep(PAUSE).await,
                ("", Some(revive)) if revivals < REVIVALS => {
                    revivals += 1;
                    revive().await?;
                }
                _ => return Err(problem),
            }
        }
    }

    async fn send<Q: Message + 'static, A: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: Q,
    ) -> Result<A> {
        let send = |channel: Channel| async move {
            let transport = InterceptedService::new(channel, self.bearer.clone());
            let mut grpc = Grpc::new(transport).max_decoding_message_size(usize::MAX);
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            let answer = grpc.unary(Request::new(request), PathAndQuery::from_static(path), ProstCodec::default());
            Ok(answer.await?.into_inner())
        };
        self.daemons.call(send).await
    }
}

/// An idempotency key for a write that is meant to happen once.
pub fn new_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Follows a paged list to its end. `fetch` gives one page's entries and the token of the next.
pub async fn all_pages<T>(fetch: impl AsyncFn(Option<v1::Page>) -> Result<(Vec<T>, String)>) -> Result<Vec<T>> {
    let (mut all, mut token) = (vec![], String::new());
    loop {
        let (entries, next) = fetch(Some(v1::Page { size: PAGE_SIZE as u32, token })).await?;
        all.extend(entries);
        if next.is_empty() {
            return Ok(all);
        }
        token = next;
    }
}

impl From<&str> for v1::ById {
    fn from(id: &str) -> Self {
        Self { id: id.to_owned() }
    }
}

impl From<&String> for v1::ById {
    fn from(id: &String) -> Self {
        id.as_str().into()
    }
}

impl From<&Self> for v1::SkillRef {
    fn from(skill: &Self) -> Self {
        skill.clone()
    }
}

impl From<()> for v1::VerifyRequest {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<()> for v1::Empty {
    fn from((): ()) -> Self {
        Self {}
    }
}

/// Whole lists, for those that stay short.
impl Client {
    pub async fn units(&self, job_id: &str) -> Result<Vec<v1::UnitState>> {
        let request = |page| v1::ListUnitsRequest { job_id: job_id.to_owned(), page };
        all_pages(async |page| self.list_units(request(page)).await.map(|list| (list.units, list.next_page))).await
    }

    pub async fn skills(&self, scope: &str) -> Result<Vec<v1::Pointer>> {
        let request = |page| v1::ListSkillsRequest { scope: scope.to_owned(), page };
        all_pages(async |page| self.list_skills(request(page)).await.map(|list| (list.skills, list.next_page))).await
    }

    pub async fn candidates(&self, skill: &v1::SkillRef) -> Result<Vec<v1::Candidate>> {
        let request = |page| v1::ListCandidatesRequest { skill: Some(skill.clone()), page };
        all_pages(async |page| self.list_candidates(request(page)).await.map(|list| (list.candidates, list.next_page)))
            .await
    }

    pub async fn evaluations(&self, skill: &v1::SkillRef) -> Result<Vec<v1::Evaluation>> {
        let request = |page| v1::ListEvaluationsRequest { skill: Some(skill.clone()), page };
        all_pages(async |page| {
            self.list_evaluations(request(page)).await.map(|list| (list.evaluations, list.next_page))
        })
        .await
    }

    pub async fn tickets(&self, filter: v1::ListTicketsRequest) -> Result<Vec<v1::Ticket>> {
        let request = |page| v1::ListTicketsRequest { page, ..filter.clone() };
        all_pages(async |page| self.list_tickets(request(page)).await.map(|list| (list.tickets, list.next_page))).await
    }

    /// A Skill's pointer, even if the Skill is withdrawn.
    pub async fn pointer(&self, skill: &v1::SkillRef) -> Result<v1::Pointer> {
        Ok(self.moves(skill).await?.pop().unwrap_or_default().to())
    }

    /// Every move of a Skill's pointer, oldest first.
    pub async fn moves(&self, skill: &v1::SkillRef) -> Result<Vec<v1::Move>> {
        Ok(self.get_skill_history(skill).await?.moves.into_iter().filter_map(|entry| entry.r#move).collect())
    }
}
