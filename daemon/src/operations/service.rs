use tianwen_proto::{
    Home,
    v1::{BackupPart, Empty, Metrics, operations_server::Operations},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status};

use super::backup;
use crate::service::{Reply, Service, reply};

/// Well within the 4 MiB that gRPC clients take by default.
const PART_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl Operations for Service {
    type BackupStream = ReceiverStream<Result<BackupPart, Status>>;

    async fn backup(&self, _: Request<Empty>) -> Reply<Self::BackupStream> {
        let no_erasure = self.engine.privacy.turn.clone().read_owned().await;
        let (home, head) = (Home::at(&self.status.home)?, self.engine.reader.head());
        let (parts, stream) = mpsc::channel(4);
        tokio::task::spawn_blocking(move || {
            let _no_erasure = no_erasure;
            let send = |path: &str, content: &[u8]| {
                let part = |content: &[u8]| BackupPart { path: path.to_owned(), content: content.to_vec() };
                content.chunks(PART_BYTES).all(|content| parts.blocking_send(Ok(part(content))).is_ok())
            };
            if let Err(problem) = backup::send(&home, head, send) {
                _ = parts.blocking_send(Err(problem.into()));
            }
        });
        reply(Ok(ReceiverStream::new(stream)))
    }

    async fn get_metrics(&self, _: Request<Empty>) -> Reply<Metrics> {
        reply(self.metrics().map(|text| Metrics { text }))
    }
}
