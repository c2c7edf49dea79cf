use prost::Message;
use tianwen_proto::{
    Result,
    v1::{
        BindRunRequest, ById, CheckFilesResponse, Empty, Files, GiveFeedbackRequest, ListRunsRequest, ListRunsResponse,
        Receipt, RecordFilesRequest, RecordOutcomeRequest, RecordTranscriptsRequest, RecordTranscriptsResponse, Run,
        RunDetail, Totals, runs_server::Runs,
    },
};
use tonic::Request;

use super::{files, intake::Intake, query, rules};
use crate::{
    access::caller,
    engine::{Engine, Tx},
    service::{Reply, Service, reply},
    state::STATS,
};

/// Below this, handing a request to another thread costs more than preparing it in place.
const SMALL_REQUEST_BYTES: usize = 64 << 10;

impl Service {
    /// Stores all of `intakes` or none.
    pub async fn ingest(&self, intakes: Vec<Intake>) -> Result<RecordTranscriptsResponse> {
        let sender = caller();
        let rule = move |tx: &mut Tx| {
            let totals = |tx: &Tx| tx.get(&STATS, ()).and_then(|stats| stats.totals).unwrap_or_default();
            let before = totals(tx);
            let receipts =
                intakes.into_iter().map(|intake| tx.receipt(|tx| rules::record_transcript(tx, intake, &sender)));
            let receipts = receipts.collect::<Result<_>>()?;
            let mut added = totals(tx);
            added.add(&before, -1);
            Ok(RecordTranscriptsResponse { added: Some(added), receipts })
        };
        self.engine.write(rule).await
    }
}

#[tonic::async_trait]
impl Runs for Service {
    async fn bind_run(&self, request: Request<BindRunRequest>) -> Reply<Receipt> {
        self.write(request, rules::bind).await
    }

    async fn record_transcripts(&self, request: Request<RecordTranscriptsRequest>) -> Reply<RecordTranscriptsResponse> {
        let transcripts = request.into_inner().transcripts;
        let is_small = transcripts.iter().map(Message::encoded_len).sum::<usize>() < SMALL_REQUEST_BYTES;
        let prepare = move |engine: &Engine| Ok(transcripts.into_iter().map(|one| Intake::new(engine, one)).collect());
        let intakes = if is_small { prepare(&self.engine) } else { self.computing(prepare).await }?;
        reply(self.ingest(intakes).await)
    }

    async fn check_files(&self, request: Request<Files>) -> Reply<CheckFilesResponse> {
        self.read(|view| {
            let unchanged = request.get_ref().files.iter().map(|file| files::was_read(view, &self.engine.keys, file));
            Ok(CheckFilesResponse { unchanged: unchanged.collect() })
        })
    }

    async fn record_files(&self, request: Request<RecordFilesRequest>) -> Reply<Empty> {
        let RecordFilesRequest { files, brought_news } = request.into_inner();
        let rule = move |tx: &mut Tx| {
            files::record(tx, &files, brought_news);
            Ok(Empty {})
        };
        reply(self.engine.write(rule).await)
    }

    async fn record_outcome(&self, request: Request<RecordOutcomeRequest>) -> Reply<Receipt> {
        self.write(request, rules::record_outcome).await
    }

    async fn give_feedback(&self, request: Request<GiveFeedbackRequest>) -> Reply<Receipt> {
        self.write(request, rules::give_feedback).await
    }

    async fn get_run(&self, request: Request<ById>) -> Reply<Run> {
        self.read(|view| Ok(rules::find(view, &self.engine.keys, &request.get_ref().id)?.to_run()))
    }

    async fn get_run_detail(&self, request: Request<ById>) -> Reply<RunDetail> {
        let run = self.engine.read(|view| rules::find(view, &self.engine.keys, &request.get_ref().id))?;
        reply(self.blocking(move |engine| query::detail(engine, &run)).await)
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        reply(self.blocking(move |engine| query::list(engine, request.get_ref())).await)
    }

    async fn sum_runs(&self, request: Request<ListRunsRequest>) -> Reply<Totals> {
        reply(self.blocking(move |engine| query::sum(engine, request.into_inner())).await)
    }
}
