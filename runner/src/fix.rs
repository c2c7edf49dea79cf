//! A fix without a suite: one rule for a Ticket, released ungated once the owner approves it.
//!
//! Instruction files are edited by hand all the time. An edit that is found there becomes the parent of the fix and is
//! released as a revision of its own, so the file keeps it, and a Rollback takes back the rule alone.

use std::path::Path;

use tianwen_proto::{
    Client, Problem, Result,
    text::{Word, short},
    v1::{Candidate, OpenCaseRequest, OverrideRequest, Pointer, SkillFiles, SkillRef, Ticket, TicketStatus},
};

pub use crate::draft::rule::Writer;
use crate::{
    draft::rule,
    folder::{Folder, State},
    project::Project,
    skill::{self, COURT},
};

const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

impl Project {
    /// The Skill that a Ticket belongs to. For one that names none, it is the instruction file that its runtime reads.
    pub fn skill_of<'a>(&'a self, ticket: &'a Ticket) -> Option<&'a str> {
        if !ticket.skill_name().is_empty() {
            return Some(ticket.skill_name());
        }
        let is_claude = ticket.latest.as_ref().is_some_and(|run| run.runtime == "claude-code");
        let files = self.skills.iter().filter(|_| ticket.scope() == self.scope).filter_map(|(name, skill)| {
            let file = INSTRUCTION_FILES.iter().find(|file| skill.path.ends_with(file))?;
            Some(((*file == "CLAUDE.md") != is_claude, skill.path.components().count(), name.as_str()))
        });
        files.min().map(|(.., name)| name)
    }
}

pub struct Fix<'a> {
    client: &'a Client,
    folder: &'a Folder<'a>,
    pointer: Pointer,
    /// What the file held when the rule was drafted.
    pub held: SkillFiles,
    /// The Candidate that keeps the owner's own edit.
    pub edit: Option<String>,
    pub candidate: Candidate,
}

/// The folder that a Ticket's fix goes to: that of `skill`, or else of the Skill that the Ticket belongs to.
pub fn folder<'a>(client: &'a Client, project: &Project, ticket: &Ticket, skill: Option<&str>) -> Result<Folder<'a>> {
    let id = short(&ticket.id);
    if ticket.scope() != project.scope {
        let message = format!("{id} is of scope `{}`, and this folder is of `{}`", ticket.scope(), project.scope);
        return Err(Problem::input(message).hint("run this in that project, or name its folder with -C"));
    }
    let name = skill.or(project.skill_of(ticket)).ok_or_else(|| {
        Problem::input(format!("{id} names no Skill, and the project declares no instruction file"))
            .hint("make AGENTS.md or CLAUDE.md and run `tianwen init`, or name a Skill with --skill")
    })?;
    if name.starts_with(COURT) && !project.skills.contains_key(name) {
        return Ok(Folder::at(client, SkillRef::new(&project.scope, name), Path::new("")));
    }
    Folder::new(client, project, name)
        .map_err(|problem| problem.hint("declare it with `tianwen init`, or put the rule elsewhere with --skill NAME"))
}

impl<'a> Fix<'a> {
    /// Moves no pointer, and writes no file.
    pub async fn draft(client: &'a Client, folder: &'a Folder<'a>, ticket: &Ticket, writer: &Writer) -> Result<Self> {
        let id = short(&ticket.id);
        if ticket.status() != TicketStatus::Open {
            return Err(Problem::refused("not-open", format!("{id} is {}", ticket.status().word()))
                .hint(format!("to fix it all the same: tianwen ticket reopen {id}")));
        }
        let pointer = folder.register().await?;
        let (held, parent, edit) = match folder.state().await? {
            State::Edited(files) => {
                (files.clone(), files.clone(), Some(folder.propose(files, &pointer.version).await?))
            }
            _ => (held(folder)?, client.get_version(&pointer.version).await?, None),
        };
        let request = OpenCaseRequest {
            ticket_id: ticket.id.clone(),
            protocol_id: ticket.latest.clone().unwrap_or_default().protocol_id,
            skill: folder.skill.name.clone(),
            ..OpenCaseRequest::default()
        };
        let case = client.get_case(&client.open_case(request).await?.id).await?.case.unwrap_or_default();
        let mut drafts = rule::draft(client, writer, ticket, case, parent).await?;
        let candidate = drafts.candidates.pop().ok_or_else(|| {
            Problem::refused("no-draft", format!("no rule came of it: {}", drafts.excuse))
                .hint(format!("try again, or write one yourself: tianwen ticket fix {id} --rule TEXT"))
        })?;
        // A version is one Candidate, and its release resolves the Ticket that it was first drafted for.
        if candidate.ticket_id.is_empty() || client.get_ticket(&candidate.ticket_id).await?.id != ticket.id {
            let message = format!("the same change was drafted before as {}, not for {id}", short(&candidate.id));
            return Err(
                Problem::refused("drafted-before", message).hint("merge the Tickets, or word the rule otherwise")
            );
        }
        Ok(Self { client, folder, pointer, held, edit, candidate })
    }

    /// For when the owner has approved. Returns the new revision; the folder has yet to follow.
    pub async fn release(&self) -> Result<u64> {
        if held(self.folder)?.version() != self.held.version() {
            let message = format!("{} was edited meanwhile, so it is left as it is", self.folder.path.display());
            return Err(
                Problem::refused("edited", message).hint("run the same command again, to add the rule to your edit")
            );
        }
        let edit = self.edit.iter().map(|edit| (edit, "the owner's own edit".to_owned()));
        let fix =
            (&self.candidate.id, format!("a fix for {}, approved without a gate", short(&self.candidate.ticket_id)));
        let mut expected_revision = self.pointer.revision;
        for (id, reason) in edit.chain([fix]) {
            let request = OverrideRequest { candidate_id: id.clone(), expected_revision, reason, ..Default::default() };
            expected_revision = self.client.r#override(request).await?.revision;
        }
        Ok(expected_revision)
    }
}

fn held(folder: &Folder) -> Result<SkillFiles> {
    if folder.path.exists() { skill::files(&folder.path) } else { Ok(SkillFiles::default()) }
}
