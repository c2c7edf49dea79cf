//! The court, through the real binary.

mod commands;
mod decide;
mod memory;
mod optimize;
mod pastimes;
mod prompts;
mod requests;
mod workflows;
