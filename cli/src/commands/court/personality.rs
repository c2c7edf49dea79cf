use serde_json::json;
use tianwen_court::{
    Language,
    mind::{
        Mind,
        personality::{Chemistry, Personality},
    },
};
use tianwen_proto::{Problem, Result};

use super::seat::RegimeFlag;
use crate::{Answer, context::Context, out};

/// See or change the roles' personalities, which are a matter of style alone
#[derive(clap::Args)]
#[command(
    override_usage = "tianwen personality [ROLE]\n       tianwen personality <ROLE> set <MBTI> <SIGN>\n       \
        tianwen personality [ROLE] random\n       tianwen personality chemistry <ROLE> <ROLE>",
    after_help = "Examples:\n  tianwen personality bingbu set INTJ 天蝎座\n  tianwen personality chemistry 兵部 都察院"
)]
pub struct Args {
    #[arg(hide = true)]
    words: Vec<String>,
    #[command(flatten)]
    regime: RegimeFlag,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let seat = self.regime.open(context).await?;
        let words: Vec<_> = self.words.iter().map(String::as_str).collect();
        let (minds, chosen): (Vec<_>, _) = match words[..] {
            ["chemistry", a, b] => return chemistry(context, [seat.mind(a)?, seat.mind(b)?]).await,
            [] | ["random"] => (seat.minds().collect(), None),
            [role, "set", mbti, sign] => (vec![seat.mind(role)?], Some(Personality::parse(mbti, sign)?)),
            ["random", role] | [role, "random"] | [role] if role != "chemistry" => (vec![seat.mind(role)?], None),
            _ => {
                return Err(Problem::input(format!("`{}` is not understood", words.join(" ")))
                    .hint("write ROLE, ROLE set MBTI SIGN, random, or chemistry ROLE ROLE"));
            }
        };
        let (mut rows, mut profiles) = (vec![], vec![]);
        for mind in minds {
            if let Some(new) = chosen.or(words.contains(&"random").then(Personality::random)) {
                mind.set_personality(new).await?;
            }
            let own = mind.personality().await?;
            let manner = own.map(|own| own.manner(Language::En)).unwrap_or_default();
            let [mbti, sign] = own.map_or(["", ""], |own| [own.mbti, own.sign].map(|one| one.id.as_str()));
            profiles.push(json!({ "role": mind.role.id, "mbti": mbti, "sign": sign, "manner": manner }));
            rows.push([mind.role.title(), own.map_or("off".to_owned(), |own| own.to_string()), manner]);
        }
        context.print(|| json!({ "roles": profiles }), || out::table(["ROLE", "PERSONALITY", "MANNER"], rows));
        Ok(true)
    }
}

async fn chemistry(context: &Context, [a, b]: [Mind<'_>; 2]) -> Answer {
    let own = async |mind: Mind<'_>| -> Result<_> {
        let id = &mind.role.id;
        let off = || {
            Problem::input(format!("the personality of {id} is off"))
                .hint(format!("tianwen prompt {id} --on personality"))
        };
        mind.personality().await?.ok_or_else(off)
    };
    let (first, second) = (own(a).await?, own(b).await?);
    let Chemistry { score, of_signs, of_types, verdict } = first.chemistry(&second);
    context.print(
        || json!({ "score": score, "of_signs": of_signs, "of_types": of_types, "verdict": verdict }),
        || {
            let pair = out::table(["", ""], [[a.role.title(), first.to_string()], [b.role.title(), second.to_string()]]);
            format!("{pair}\n{score} of 100 (signs {of_signs}, types {of_types}): {verdict}\nThis is play. It has no bearing on their work.")
        },
    );
    Ok(true)
}
