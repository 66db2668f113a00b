//! The dashboard's static files. They need no token, so they must hold no data.

use super::answer::{Answer, content};

/// Each file's path, media type and contents.
const FILES: &[(&str, &str, &[u8])] = &[];

pub(super) fn file(path: &str) -> Option<Answer> {
    let (_, media_type, bytes) = FILES.iter().find(|(known, ..)| *known == path)?;
    Some(content(http::StatusCode::OK, media_type, *bytes))
}
