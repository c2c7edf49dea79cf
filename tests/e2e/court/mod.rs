//! The court, through the real binary.

mod memory;
mod optimize;
mod pastimes;
mod prompts;
mod requests;
