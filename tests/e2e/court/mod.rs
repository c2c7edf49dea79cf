//! The court, through the real binary.

mod requests;
