use std::cmp::Reverse;

use tianwen_court::{Regime, Role};
use tianwen_proto::{
    Result,
    json::to_json,
    text::short,
    v1::{Award, ListMeritsRequest, ListMeritsResponse, Merit},
};

use super::{cost::bar, sitting};
use crate::{
    Answer,
    context::Context,
    out::{self, Stream, labelled},
};

/// Show the leaderboard, or one role's progress
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen rank\n  tianwen rank 兵部\n\n\
    XP comes only from Outcomes that a check or your feedback has verified.")]
pub struct Args {
    /// By id or name
    role: Option<String>,
}

pub async fn merits(context: &Context, regime: &str, role: &str) -> Result<ListMeritsResponse> {
    let request = ListMeritsRequest { scope: context.project()?.scope, regime: regime.into(), role: role.into() };
    context.client().await?.list_merits(request).await
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (library, regime) = sitting::regime(context, context.flags.regime.as_deref())?;
        let Some(typed) = self.role else { return leaderboard(context, &regime).await };
        let role = library.role(&regime, &typed)?;
        let known = merits(context, &regime.id, &role.id).await?;
        let merit = known.of(&regime.id, &role.id);
        let floor = known.ranks.iter().find(|rank| rank.name == merit.rank).map_or(0, |rank| rank.xp);
        let progress = merit.next.as_ref().map_or(String::new(), |next| {
            let bar = bar((merit.xp - floor).into(), (next.xp - floor).into());
            format!(" {bar} {} more to {}", next.xp - merit.xp, next.name)
        });
        let row = |award: &Award| {
            [out::time(award.time_us), format!("{:+}", award.xp), award.reason.clone(), short(&award.goal_id).into()]
        };
        let lines = [
            labelled("Role", &role.title()),
            labelled("Rank", &format!("{}, {} XP{progress}", merit.rank, merit.xp)),
            labelled("Success", &format!("{}, streak {}", success(&merit), merit.streak)),
            out::table([""; 4], merit.awards.iter().map(row)),
        ];
        context.print(|| to_json(&merit), || lines.join("\n"));
        Ok(true)
    }
}

async fn leaderboard(context: &Context, regime: &Regime) -> Answer {
    let known = merits(context, &regime.id, "").await?;
    let mut board: Vec<_> = regime.roles.iter().map(|role| (role, known.of(&regime.id, &role.id))).collect();
    board.sort_by_key(|(_, merit)| Reverse(merit.xp));
    let row = |(role, merit): &(&Role, Merit)| {
        [role.title(), merit.rank.clone(), merit.xp.to_string(), success(merit), merit.streak.to_string()]
    };
    let merits = board.iter().map(|(_, merit)| merit.clone()).collect();
    context.print(
        || to_json(&ListMeritsResponse { merits, ranks: known.ranks.clone() }),
        || out::table(["ROLE", "RANK", "XP", "SUCCESS", "STREAK"], board.iter().map(row)),
    );
    Ok(true)
}

fn success(merit: &Merit) -> String {
    match merit.successes + merit.failures {
        0 => "none verified".to_owned(),
        all => format!("{}% of {all}", merit.successes * 100 / all),
    }
}

/// Tells of the promotions since a command began, so that each is told by the command that earned it.
pub async fn announce(context: &Context, since_us: i64) -> Result<()> {
    for merit in merits(context, "", "").await?.merits.iter().filter(|merit| merit.promoted_us >= since_us) {
        Stream::Err.line(&labelled("Promoted", &format!("{} is now {}, with {} XP", merit.role, merit.rank, merit.xp)));
    }
    Ok(())
}
