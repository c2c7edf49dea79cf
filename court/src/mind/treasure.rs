//! The treasure hunt. It is one player's and all local, and it does nothing for someone who has never played.

use std::{collections::BTreeMap, env, sync::LazyLock};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde::Deserialize;
use tianwen_proto::{
    Client, Fault, Problem, Result,
    v1::{Hoard, KeepHoardRequest, hoard::Style},
};
use tianwen_runner::source::fold;

use super::{Words, band, data, stable_hash};

/// Without 0, 1, I, L and O. Their number is prime, so the checksum shows any one wrong letter, and any swap.
const LETTERS: &[u8; 31] = b"23456789ABCDEFGHJKMNPQRSTUVWXYZ";
/// More could not raise the bonus, and each would earn a hunt.
const MOST_CODES: usize = 100;

pub static GAME: LazyLock<Game> = LazyLock::new(|| data(include_str!("../../data/mind/treasure.toml")));

#[derive(Deserialize)]
pub struct Game {
    pub finds: Vec<Find>,
    pub riddles: Vec<Riddle>,
    pub fireworks: Vec<String>,
    rarities: BTreeMap<String, Rarity>,
    titles: Vec<(u32, String)>,
    lucky_chance: u64,
    share_bonus: usize,
    redeem_bonus: usize,
    most_bonus: usize,
}

#[derive(Deserialize)]
struct Rarity {
    score: u32,
    chance: f64,
}

#[derive(Deserialize)]
pub struct Find {
    pub id: String,
    pub name: String,
    pub rarity: String,
    pub kind: Kind,
    pub tasks: Option<usize>,
    pub words: Option<Words>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Key,
    Piece,
    /// Never found: the pieces merge into it.
    Theme,
    Celebration,
    Title,
    Style,
}

#[derive(Deserialize)]
pub struct Riddle {
    id: String,
    #[serde(flatten)]
    pub words: Words,
    pub hint: Words,
    answers: Vec<String>,
}

/// How the session may dress up.
#[derive(Default)]
pub struct Adornment {
    pub gold: bool,
    pub title: Option<String>,
    pub celebrates: bool,
}

pub struct Player {
    pub hoard: Hoard,
    chance: StdRng,
}

/// Plays one move and keeps its result. A refusal keeps nothing.
pub async fn play<T>(client: &Client, turn: impl Fn(&mut Player) -> Result<T>) -> Result<(T, Player)> {
    loop {
        let mut player = Player::load(client).await?;
        let before = player.hoard.clone();
        let result = turn(&mut player)?;
        let request = KeepHoardRequest { hoard: Some(player.hoard.clone()), ..Default::default() };
        // A hunt that finds nothing still uses up its roll, but a step that changes nothing need not wait for a write.
        if player.hoard == before && player.chance == Player::new(before).chance {
            return Ok((result, player));
        }
        match client.keep_hoard(request).await {
            Err(problem) if problem.fault == Fault::Conflict => {}
            kept => return kept.map(|_| (result, player)),
        }
    }
}

impl Player {
    pub async fn load(client: &Client) -> Result<Self> {
        client.get_hoard(()).await.map(Self::new)
    }

    /// `TIANWEN_SEED` fixes the dice.
    fn new(hoard: Hoard) -> Self {
        static SEED: LazyLock<u64> =
            LazyLock::new(|| env::var("TIANWEN_SEED").map_or_else(|_| rand::random(), |seed| stable_hash(&seed)));
        Self { chance: StdRng::seed_from_u64(SEED.wrapping_add(hoard.revision)), hoard }
    }

    pub fn has(&self, find: &Find) -> bool {
        self.hoard.finds.contains(&find.id)
    }

    pub fn finds(&self) -> impl Iterator<Item = &'static Find> {
        GAME.finds.iter().filter(|find| self.has(find))
    }

    pub fn score(&self) -> u32 {
        self.finds().map(|find| GAME.rarities[&find.rarity].score).sum()
    }

    /// In points of chance.
    pub fn bonus(&self) -> usize {
        let shared = if self.hoard.own_code.is_empty() { 0 } else { GAME.share_bonus };
        GAME.most_bonus.min(shared + GAME.redeem_bonus * self.hoard.redeemed.len())
    }

    pub fn adornment(&self) -> Adornment {
        let of_kind = |kind| self.finds().find(|find| find.kind == kind);
        let title = of_kind(Kind::Title).map(|find| find.name.as_str()).or(band(&GAME.titles, self.score()));
        let celebrates = of_kind(Kind::Celebration).is_some();
        Adornment { gold: self.hoard.wears_gold, title: title.map(str::to_owned), celebrates }
    }

    /// One new find or none, and after the last piece of the robe also what the pieces merge into.
    pub fn hunt(&mut self, is_sure: bool) -> Vec<&'static Find> {
        let left: Vec<_> = GAME.finds.iter().filter(|find| !self.has(find) && find.kind != Kind::Theme).collect();
        let chance = |find: &&Find| GAME.rarities[&find.rarity].chance;
        // Each that is left has its own chance, so the hunt has the chance that any of them turns up.
        let nothing: f64 = left.iter().map(|find| 1.0 - chance(find) / 100.0).product();
        let is_lucky = self.chance.random::<f64>() < 1.0 - nothing + self.bonus() as f64 / 100.0;
        let Some(found) = left.choose_weighted(&mut self.chance, chance).ok().filter(|_| is_lucky || is_sure) else {
            return vec![];
        };
        let mut finds = vec![*found];
        if found.kind == Kind::Piece && left.iter().filter(|find| find.kind == Kind::Piece).count() == 1 {
            finds.extend(GAME.finds.iter().filter(|find| find.kind == Kind::Theme));
        }
        self.hoard.finds.extend(finds.iter().map(|find| find.id.clone()));
        finds
    }

    pub fn riddle(&self) -> Result<&'static Riddle> {
        let open = GAME.riddles.iter().find(|riddle| !self.hoard.solved.contains(&riddle.id));
        open.ok_or_else(|| Problem::refused("no-riddle", "you have solved every riddle"))
    }

    pub fn answer(&mut self, typed: &str) -> Result<Vec<&'static Find>> {
        let (riddle, typed) = (self.riddle()?, fold(typed));
        let words = typed.trim_matches(|sign: char| !sign.is_alphanumeric()).split(' ');
        let bare: String = words.filter(|word| !["the", "a", "ministry", "of"].contains(word)).collect();
        if !riddle.answers.iter().any(|answer| answer.replace(' ', "") == bare) {
            return Err(Problem::refused("wrong-answer", "that is not it")
                .hint(format!("{} {}", riddle.hint.en, riddle.hint.zh)));
        }
        self.hoard.solved.push(riddle.id.clone());
        Ok(self.hunt(true))
    }

    pub fn share(&mut self) -> String {
        if self.hoard.own_code.is_empty() {
            self.hoard.own_code = code((0..7).map(|_| self.chance.random_range(0..LETTERS.len())).collect());
        }
        self.hoard.own_code.clone()
    }

    pub fn redeem(&mut self, typed: &str) -> Result<Vec<&'static Find>> {
        let typed = fold(typed).to_uppercase();
        let places = typed.bytes().skip(3).take(7).map(|letter| LETTERS.iter().position(|known| *known == letter));
        if places.collect::<Option<Vec<_>>>().filter(|places| places.len() == 7).map(code).as_ref() != Some(&typed) {
            return Err(Problem::input("this is no invite code").hint("look for a slip: it is TW- and 8 characters"));
        }
        let refusal = match () {
            () if typed == self.hoard.own_code => "this is your own code",
            () if self.hoard.redeemed.contains(&typed) => "you have redeemed this code already",
            () if self.hoard.redeemed.len() >= MOST_CODES => "you have redeemed all the codes that one may",
            () => {
                self.hoard.redeemed.push(typed);
                return Ok(self.hunt(false));
            }
        };
        Err(Problem::refused("not-redeemable", refusal))
    }

    /// One of the player's own, by its id or a word of its name.
    pub fn own(&self, typed: &str) -> Result<&'static Find> {
        let typed = fold(typed);
        let is_meant = |find: &&Find| find.id == typed || find.name.rsplit(' ').next() == Some(&typed);
        self.finds().find(is_meant).ok_or_else(|| {
            Problem::input(format!("you have found no `{typed}`")).hint("see your finds: tianwen treasure")
        })
    }

    /// Turns a style or the theme on or off.
    pub fn wear(&mut self, find: &Find, on: bool) -> Result<()> {
        match find.kind {
            Kind::Theme => self.hoard.wears_gold = on,
            Kind::Style => {
                let worded: Vec<_> = GAME.finds.iter().filter(|other| other.words.is_some()).collect();
                let source = worded.choose(&mut self.chance).filter(|_| find.words.is_none()).map_or(find, |one| one);
                let style = Style { find: find.id.clone(), words_of: source.id.clone(), tasks: vec![] };
                self.hoard.styles.retain(|worn| worn.find != find.id);
                self.hoard.styles.extend(on.then_some(style));
            }
            _ => return Err(Problem::input(format!("{} has nothing to turn on or off", find.name))),
        }
        Ok(())
    }

    /// How many more tasks a style applies to, if it is on.
    pub fn tasks_left(&self, find: &Find) -> Option<usize> {
        let style = self.hoard.styles.iter().find(|style| style.find == find.id)?;
        Some(find.tasks.map_or(usize::MAX, |tasks| tasks.saturating_sub(style.tasks.len()))).filter(|left| *left > 0)
    }

    /// All steps of one task share its use of a style.
    fn dress_for(&mut self, goal_id: &str) -> Vec<(String, &'static Words)> {
        let (task, find) = (stable_hash(goal_id), |id: &str| GAME.finds.iter().find(|find| find.id == id));
        let apply = |style: &mut Style| {
            if let Some(tasks) = find(&style.find)?.tasks.filter(|_| !style.tasks.contains(&task)) {
                (style.tasks.len() < tasks).then(|| style.tasks.push(task))?;
            }
            Some((style.words_of.clone(), find(&style.words_of)?.words.as_ref()?))
        };
        self.hoard.styles.iter_mut().filter_map(apply).collect()
    }
}

fn code(mut places: Vec<usize>) -> String {
    places.push(places.iter().zip(2..).map(|(place, weight)| place * weight).sum::<usize>() % LETTERS.len());
    places.into_iter().fold("TW-".to_owned(), |code, place| format!("{code}{}", char::from(LETTERS[place])))
}

pub async fn adornment(client: &Client) -> Result<Adornment> {
    Ok(Player::load(client).await?.adornment())
}

/// The styles that apply to a task, by id. Unless it `counts`, none is used up.
pub(super) async fn styles(client: &Client, goal_id: &str, counts: bool) -> Result<Vec<(String, &'static Words)>> {
    match counts {
        true => Ok(play(client, |player| Ok(player.dress_for(goal_id))).await?.0),
        false => Ok(Player::load(client).await?.dress_for(goal_id)),
    }
}

/// What a verified success turns up.
pub(super) async fn luck(client: &Client) -> Result<Vec<&'static Find>> {
    let roll = |player: &mut Player| {
        let is_lucky = player.hoard.revision > 0 && player.chance.random_range(0..100) < GAME.lucky_chance;
        Ok(if is_lucky { player.hunt(true) } else { vec![] })
    };
    Ok(play(client, roll).await?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn player(seed: u64) -> Player {
        Player { hoard: Hoard::default(), chance: StdRng::seed_from_u64(seed) }
    }

    #[test]
    fn hunting_finds_each_of_the_21_once_and_the_robe_only_from_its_pieces() {
        let mut player = player(1);
        for _ in 0..5_000 {
            let found = player.hunt(false);
            let pieces = player.finds().filter(|find| find.kind == Kind::Piece).count();
            assert_eq!(player.finds().any(|find| find.kind == Kind::Theme), pieces == 5);
            assert!(found.iter().filter(|find| find.kind != Kind::Theme).count() <= 1);
        }
        assert_eq!((player.hoard.finds.len(), player.finds().count()), (21, 21));
        assert_eq!(player.finds().filter(|find| find.kind == Kind::Style).count(), 11);
        assert!(player.score() >= GAME.titles[0].0, "the last title cannot be reached with {}", player.score());
    }

    #[test]
    fn a_code_with_one_wrong_letter_or_two_swapped_is_refused() {
        for seed in 0..20 {
            let code = player(seed).share().into_bytes();
            let is_taken = |code: &[u8]| player(0).redeem(str::from_utf8(code).unwrap()).is_ok();
            assert!(is_taken(&code) && is_taken(&code.to_ascii_lowercase()));
            for place in 3..code.len() {
                let mut swapped = code.clone();
                swapped.swap(place - 1, place);
                assert_eq!(is_taken(&swapped), swapped == code);
                for letter in LETTERS {
                    let changed = [&code[..place], &[*letter], &code[place + 1..]].concat();
                    assert_eq!(is_taken(&changed), changed == code);
                }
            }
        }
    }
}
