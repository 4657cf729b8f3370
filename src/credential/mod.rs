//! Real secrets: where they come from, how they are presented, and what stands in for them.

mod assertion;
mod command;
mod endpoint;
mod issued;
mod issuer;
mod keyring;
mod lease;
mod oauth;
mod placeholder;
mod programs;
mod rotating;
mod scheme;
pub mod sigv4;
mod source;
mod stored;

pub use keyring::Keyring;
pub use placeholder::placeholder;
pub use programs::{narrow_search_path, search_path};
pub use scheme::{Outgoing, needs_body, present};
pub use source::{Credential, Owner, Secret, Sources};
pub use stored::header_value;
