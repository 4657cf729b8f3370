//! What an operator does, written once for the commands and the console.

pub mod draft;
pub mod snippet;
