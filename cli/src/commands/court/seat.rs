//! What the commands about a role's mind start from.

use tianwen_court::{Library, Regime, mind::Mind};
use tianwen_proto::{Client, Result};
use tianwen_runner::project::Project;

use crate::context::Context;

#[derive(clap::Args)]
pub struct RegimeFlag {
    /// The regime, instead of the current one
    #[arg(long, short, global = true)]
    pub regime: Option<String>,
}

pub struct Seat {
    pub client: Client,
    pub project: Project,
    pub library: Library,
    pub regime: Regime,
}

impl RegimeFlag {
    pub async fn open(&self, context: &Context) -> Result<Seat> {
        let (library, regime) = super::sitting::regime(context, self.regime.as_deref())?;
        Ok(Seat { project: context.project()?, client: context.client().await?, library, regime })
    }
}

impl Seat {
    pub fn minds(&self) -> impl Iterator<Item = Mind<'_>> {
        let Self { client, project, regime, .. } = self;
        regime.roles.iter().map(move |role| Mind { client, scope: &project.scope, regime, role })
    }

    pub fn mind(&self, typed: &str) -> Result<Mind<'_>> {
        let Self { client, project, library, regime } = self;
        Ok(Mind { client, scope: &project.scope, regime, role: library.role(regime, typed)? })
    }
}
