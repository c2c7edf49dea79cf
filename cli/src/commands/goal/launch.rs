//! Starting and resuming. All that could need a person is settled here, before the work begins.

use std::{
    convert::identity,
    env,
    fs::File,
    path::Path,
    process::{Command, Stdio},
};

use tianwen_proto::{
    Client, Context as _, Problem, Result,
    text::short,
    v1::{self, Budget, Charter, ResumeGoalRequest, StartGoalRequest, Terms},
};
use tianwen_runner::{
    broker::Broker,
    folder::Folder,
    goal::{Post, Posting},
    model::ModelChoice,
    project::Project,
};

use super::{
    attend::{self, Presence},
    view,
};
use crate::{Answer, commands::improve::ModelFlags, context::Context, out};

const DEFAULT_BUDGET: Budget = Budget { tokens: 2_000_000, micro_usd: 0, seconds: 8 * 3_600 };

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Grants")]
pub struct Grants {
    /// Its agents may change no file
    #[arg(long)]
    read_only: bool,
    /// Its agents may run no command
    #[arg(long)]
    no_shell: bool,
    /// Its agents' commands may not use the network
    #[arg(long)]
    no_network: bool,
    /// Its agents may call the MCP tools of their runtime
    #[arg(long)]
    mcp: bool,
    /// Offer this Skill, instead of all that tianwen.toml declares
    #[arg(long, value_name = "NAME")]
    skill: Vec<String>,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Work")]
pub struct Work {
    /// Leave it to a background worker
    #[arg(long, short)]
    detach: bool,
    /// Ask nothing at the start
    #[arg(long, short)]
    yes: bool,
    /// The runtime of tianwen.toml that does the Tasks
    #[arg(long)]
    runtime: Option<String>,
    /// The runtime that plans, if it is another
    #[arg(long, value_name = "RUNTIME")]
    planner: Option<String>,
    /// A line of shell to run when the Goal asks or halts, with TIANWEN_NOTICE set
    #[arg(long, value_name = "CMD", env = "TIANWEN_NOTIFY")]
    notify: Option<String>,
    /// Go on where this system cannot confine agents
    #[arg(long)]
    unconfined: bool,
    /// Pause after this many tokens in all; 0 for no limit [default: 2000000]
    #[arg(long, value_name = "N", help_heading = "Budget")]
    tokens: Option<u64>,
    /// Pause after this many US dollars, for models whose price is known
    #[arg(long, value_name = "N", help_heading = "Budget", value_parser = micro_usd)]
    usd: Option<u64>,
    /// Pause after this much time at work, such as 90m [default: 8h]
    #[arg(long, help_heading = "Budget", value_parser = seconds)]
    time: Option<u64>,
    #[command(flatten)]
    model: ModelFlags,
}

pub fn micro_usd(typed: &str) -> Result<u64, &'static str> {
    let dollars =
        typed.trim_start_matches('$').parse::<f64>().ok().filter(|dollars| dollars.is_finite() && *dollars >= 0.0);
    dollars.map(|dollars| (dollars * 1e6).ceil() as u64).ok_or("write a number such as 5 or 0.50")
}

fn seconds(typed: &str) -> Result<u64, humantime::DurationError> {
    Ok(humantime::parse_duration(typed)?.as_secs_f64().ceil() as u64)
}

impl Work {
    fn budget(&self, was: Budget) -> Budget {
        Budget {
            tokens: self.tokens.unwrap_or(was.tokens),
            micro_usd: self.usd.unwrap_or(was.micro_usd),
            seconds: self.time.unwrap_or(was.seconds),
        }
    }

    /// Lays these flags over what was settled before, and gets the owner's word where it is needed.
    async fn settle(self, was: Posting) -> Result<(Posting, Post)> {
        let mut posting = Posting {
            runtime: self.runtime.or(was.runtime),
            planner: self.planner.or(was.planner),
            model: ModelChoice::from(self.model).over(&was.model),
            notify: self.notify.or(was.notify),
            unconfined: self.unconfined || was.unconfined,
            detached: self.detach || was.detached,
            ..was
        };
        let digest = posting.current_settings_digest()?;
        let is_known = [&digest, ""].contains(&posting.settings_digest.as_str());
        if !is_known
            && !self.yes
            && !out::confirm("tianwen.toml has changed since the Goal started, and its agents can write there. Use it?")
                .await?
        {
            return Err(Problem::refused("settings-changed", "tianwen.toml has changed since the Goal started")
                .hint("read it, then resume with --yes"));
        }
        posting.settings_digest = digest;
        if let Err(problem) = Broker::new(posting.take_up()?.policy) {
            if problem.reason != "no-sandbox"
                || !out::confirm(&format!("{problem}. Let agents run unconfined?")).await?
            {
                return Err(problem);
            }
            posting.unconfined = true;
        }
        Ok((posting.clone(), posting.take_up()?))
    }
}

fn within(project: Project) -> Result<Posting> {
    let workspace = project.root;
    if workspace.parent().is_none()
        || env::home_dir().and_then(|home| home.canonicalize().ok()).is_some_and(|home| home.starts_with(&workspace))
    {
        return Err(Problem::input(format!("a Goal's agents could change everything in {}", workspace.display()))
            .hint("start it in a project's own folder"));
    }
    Ok(Posting { workspace, ..Posting::default() })
}

pub async fn start(context: &Context, charter: Charter, grants: Grants, work: Work) -> Answer {
    let asks = !work.yes;
    let (goal_id, posting) = open(context, context.project()?, charter, grants, work, identity).await?;
    let client = context.client().await?;
    out::Stream::Err.line(&view::terms(&client.get_goal_detail(&goal_id).await?, &posting.workspace));
    go(context, &client, &goal_id, &posting, asks).await
}

/// Records an agent's Goal on the usual terms. `goal resume` then gives it its worker.
pub async fn open_for_agent(
    context: &Context,
    project: Project,
    charter: Charter,
    runtime: Option<String>,
) -> Result<(String, Posting)> {
    let work = Work { detach: true, runtime, ..Work::default() };
    open(context, project, charter, Grants::default(), work, Client::for_agent).await
}

async fn open(
    context: &Context,
    project: Project,
    charter: Charter,
    grants: Grants,
    work: Work,
    asker: fn(Client) -> Client,
) -> Result<(String, Posting)> {
    // A mistyped subcommand must not become a paid request.
    if charter.objective.trim().chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-') {
        return Err(Problem::input(format!(
            "`{}` is neither a command of `tianwen goal` nor an objective",
            charter.objective
        ))
        .hint("see tianwen goal --help"));
    }
    let budget = work.budget(DEFAULT_BUDGET);
    let (posting, post) = work.settle(within(project)?).await?;
    let (project, client) = (posting.project()?, context.client().await?);
    let skills = if grants.skill.is_empty() { project.skills.keys().cloned().collect() } else { grants.skill };
    for folder in skills.iter().filter_map(|name| Folder::new(&client, &project, name).ok()) {
        folder
            .register()
            .await
            .map(drop)
            .or_else(|problem| if problem.reason == "withdrawn" { Ok(()) } else { Err(problem) })?;
    }
    let given = v1::Grants {
        write: !grants.read_only,
        execute: !grants.no_shell,
        network: !grants.no_network,
        mcp: grants.mcp,
    };
    let conversation = crate::conversation::current();
    let terms = Terms { scope: project.scope, budget: Some(budget), grants: Some(given), skills, conversation };
    let (runtime, model) = (post.planner.label(), post.planner.model());
    let goal_id = asker(client)
        .start_goal(StartGoalRequest {
            charter: Some(charter),
            terms: Some(terms),
            runtime,
            model,
            ..Default::default()
        })
        .await?
        .id;
    posting.save(&context.home, &goal_id)?;
    Ok((goal_id, posting))
}

pub async fn resume(context: &Context, client: &Client, typed: &str, work: Work) -> Answer {
    let goal = client.get_goal(typed).await?;
    if goal.status() == v1::GoalStatus::Completed {
        return view::conclude(context, client, &goal.goal_id).await;
    }
    let was = match Posting::load(&context.home, &goal.goal_id)? {
        Some(posting) => posting,
        None if goal
            .terms
            .as_ref()
            .is_some_and(|terms| context.project().is_ok_and(|project| project.scope == terms.scope)) =>
        {
            within(context.project()?)?
        }
        None => {
            return Err(Problem::input("this Goal was started elsewhere, and is of another scope")
                .hint("resume it in its project's folder"));
        }
    };
    let (budget, asks) = (Some(work.budget(goal.budget())), !work.yes);
    let (posting, _) = work.settle(was).await?;
    client.resume_goal(ResumeGoalRequest { goal_id: goal.goal_id.clone(), budget, ..Default::default() }).await?;
    posting.save(&context.home, &goal.goal_id)?;
    out::Stream::Err.line(&view::summary(client, &goal.goal_id).await?);
    go(context, client, &goal.goal_id, &posting, asks).await
}

async fn go(context: &Context, client: &Client, goal_id: &str, posting: &Posting, asks: bool) -> Answer {
    if !posting.detached {
        attend::work(context, client, goal_id, posting, Presence::Foreground { asks }).await?;
        return view::conclude(context, client, goal_id).await;
    }
    if asks && out::can_ask() {
        attend::work(context, client, goal_id, posting, Presence::UntilSettled).await?;
    }
    spawn_worker(context, goal_id, &context.home.goal_file(goal_id, "log"))?;
    let detail = client.get_goal_detail(goal_id).await?;
    context.print(
        || view::json(&detail),
        || format!("{0} goes on in the background: tianwen goal watch {0}", short(goal_id)),
    );
    Ok(true)
}

fn spawn_worker(context: &Context, goal_id: &str, log: &Path) -> Result<()> {
    let log = File::options().create(true).append(true).open(log).or_broken(log.display())?;
    let mut worker = Command::new(env::current_exe().or_broken("cannot find the tianwen program")?);
    worker.args(["goal", "work", goal_id]).env("TIANWEN_HOME", context.home.path());
    worker
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .map(drop)
        .or_broken("cannot start the Goal's worker")
}

pub async fn work_in_background(context: &Context, client: &Client, goal_id: &str) -> Answer {
    // Ctrl-C and a closed terminal are meant for the command that started this.
    _ = rustix::process::setsid();
    let posting = Posting::load(&context.home, goal_id)?
        .ok_or_else(|| Problem::input(format!("{} has no worker here", short(goal_id))))?;
    attend::work(context, client, goal_id, &posting, Presence::Background).await.map(|()| true)
}
