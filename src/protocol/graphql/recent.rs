//! The documents that were parsed lately. A client sends the same few texts again and again, with other variables.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Error, document::Document};

/// A longer text has its values written in, and will not come again.
const MAX_TEXT: usize = 32 << 10;
/// Of all the texts together. Past it, the cache starts again.
const MAX_TEXTS: usize = 1 << 20;

#[derive(Default)]
struct Recent {
    documents: HashMap<Box<str>, Arc<Document>>,
    bytes: usize,
}

static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(Mutex::default);

pub(super) fn parse(text: &str) -> Result<Arc<Document>, Error> {
    if text.len() > MAX_TEXT {
        return Document::parse(text).map(Arc::new);
    }
    if let Some(known) = RECENT.lock().documents.get(text) {
        return Ok(known.clone());
    }
    let (document, mut recent) = (Arc::new(Document::parse(text)?), RECENT.lock());
    if recent.bytes + text.len() > MAX_TEXTS {
        *recent = Recent::default();
    }
    recent.bytes += text.len();
    recent.documents.insert(text.into(), document.clone());
    Ok(document)
}
