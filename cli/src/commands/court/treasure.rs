use serde_json::json;
use tianwen_court::mind::treasure::{Find, GAME, Kind, Player, play};
use tianwen_proto::{Problem, json::to_json, text::count};

use super::sitting::{self, Flags};
use crate::{Answer, context::Context, out};

/// Hunt for treasure in the palace. It is a game, and all on this machine
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen treasure\n  tianwen treasure hunt\n  tianwen treasure use terse")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Look for one new find
    #[command(after_help = "Example:\n  tianwen treasure hunt")]
    Hunt,
    /// Show the next riddle
    #[command(after_help = "Example:\n  tianwen treasure riddle")]
    Riddle,
    /// Answer it, in English or Chinese, for a sure find
    #[command(after_help = "Example:\n  tianwen treasure answer 内阁")]
    Answer {
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Print your invite code
    #[command(after_help = "Example:\n  tianwen treasure share")]
    Share,
    /// Enter someone else's code, for a better chance and a hunt
    #[command(after_help = "Example:\n  tianwen treasure redeem TW-22222222")]
    Redeem { code: String },
    /// Turn on a style or the gold prompt, or give a task to the role that a key opens
    #[command(
        after_help = "Examples:\n  tianwen treasure use classical\n  tianwen treasure use jinyi \"Why is the import slow?\""
    )]
    Use {
        find: String,
        /// For a key
        task: Option<String>,
        /// Turn it off
        #[arg(long, conflicts_with = "task")]
        off: bool,
    },
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        let (found, player) = match self.command {
            None => {
                let player = Player::load(&client).await?;
                return report(context, &player, json!({}), collection(&player));
            }
            Some(Command::Hunt) => play(&client, |player| Ok(player.hunt(false))).await?,
            Some(Command::Answer { text }) => play(&client, |player| player.answer(&text.join(" "))).await?,
            Some(Command::Redeem { code }) => play(&client, |player| player.redeem(&code)).await?,
            Some(Command::Riddle) => {
                let player = Player::load(&client).await?;
                let (words, hint) = player.riddle().map(|riddle| (&riddle.words, &riddle.hint))?;
                let [riddle, hint] = [words, hint].map(|words| format!("{}\n{}", words.en, words.zh));
                let text =
                    format!("{riddle}\n\n{}\n\nto answer: tianwen treasure answer TEXT", out::labelled("Hint", &hint));
                return report(context, &player, json!({ "riddle": riddle, "hint": hint }), text);
            }
            Some(Command::Share) => {
                let (code, player) = play(&client, |player| Ok(player.share())).await?;
                let text = format!("{code}\nwhoever has it can type: tianwen treasure redeem {code}");
                return report(context, &player, json!({}), text);
            }
            Some(Command::Use { find, task, off }) => {
                let find = Player::load(&client).await?.own(&find)?;
                match (find.kind, task) {
                    (Kind::Key, Some(task)) => {
                        let inputs = json!({ "agent": find.id });
                        return sitting::run(context, &Flags::default(), Some("_errand"), &task, inputs).await;
                    }
                    (Kind::Key, None) | (_, Some(_)) => {
                        return Err(Problem::input("a key needs a task, and nothing else takes one")
                            .hint("for example: tianwen treasure use jinyi \"Why is the import slow?\""));
                    }
                    _ => {
                        let ((), player) = play(&client, |player| player.wear(find, !off)).await?;
                        let state = if off { "off".to_owned() } else { state(&player, find) };
                        return report(context, &player, json!({}), format!("{} is {state}", find.name));
                    }
                }
            }
        };
        let mut lines: Vec<_> = found
            .iter()
            .map(|find| format!("You have found: {} ({}). {}", find.name, find.rarity, purpose(find)))
            .collect();
        match found.is_empty() {
            true if player.finds().count() == GAME.finds.len() => lines.push("Nothing is left to find.".to_owned()),
            true => lines.push("Nothing this time.".to_owned()),
            false if player.adornment().celebrates => lines.insert(0, GAME.fireworks.join("\n")),
            false => {}
        }
        report(
            context,
            &player,
            json!({ "found": found.iter().map(|find| &find.id).collect::<Vec<_>>() }),
            lines.join("\n"),
        )
    }
}

fn report(context: &Context, player: &Player, news: serde_json::Value, text: String) -> Answer {
    let standing = json!({ "score": player.score(), "bonus": player.bonus(), "title": player.adornment().title });
    context.print(|| out::merged(out::merged(news, standing), to_json(&player.hoard)), || text);
    Ok(true)
}

fn purpose(find: &Find) -> String {
    match (find.kind, &find.words) {
        (Kind::Key, _) => format!("Opens a role: tianwen treasure use {} \"TASK\"", find.id),
        (Kind::Piece, _) => "One of five.".to_owned(),
        (Kind::Theme, _) => format!("To wear it: tianwen treasure use {}", find.id),
        (Kind::Celebration, _) => "Fireworks greet each find.".to_owned(),
        (Kind::Title, _) => "It is your title.".to_owned(),
        (Kind::Style, words) => {
            let words = words.as_ref().map_or("Any one of the styles.", |words| &words.en);
            format!("{words} To turn it on: tianwen treasure use {}", find.id)
        }
    }
}

fn state(player: &Player, find: &Find) -> String {
    match player.tasks_left(find) {
        Some(left) if find.tasks.is_some() => format!("on for {}", count(left, "task")),
        left if left.is_some() || (find.kind == Kind::Theme && player.hoard.wears_gold) => "on".to_owned(),
        _ => String::new(),
    }
}

fn collection(player: &Player) -> String {
    let row = |find: &Find| [find.id.clone(), find.name.clone(), find.rarity.clone(), state(player, find)];
    let (found, title) = (player.finds().count(), player.adornment().title.map(|title| format!(", {title}")));
    let table = if found == 0 {
        String::new()
    } else {
        out::table(["FIND", "NAME", "RARITY", "STATE"], player.finds().map(row)) + "\n"
    };
    format!(
        "{table}{found} of {} finds, {} points{}\nto play: tianwen treasure hunt, or tianwen treasure riddle",
        GAME.finds.len(),
        player.score(),
        title.unwrap_or_default()
    )
}
