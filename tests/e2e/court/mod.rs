//! The court, through the real binary.

mod command_line;
mod commands;
mod conversation;
mod decide;
mod memory;
mod optimize;
mod pastimes;
mod prompts;
mod requests;
mod views;
mod workflows;
