//! Blanks out secrets in the text that messages quote, since those messages end up in logs.

use toml::de::{DeTable, DeValue};

/// In these tables every string is taken for a secret, so that a misspelt name hides one too.
const SECRET_TABLES: [&str; 4] = ["jwt", "consumers", "list", "request_headers"];
const PUBLIC_SETTINGS: [&str; 12] = [
    "algorithms",
    "audience",
    "ca",
    "file",
    "from",
    "issuer",
    "leeway",
    "name",
    "plan",
    "public_key",
    "refresh",
    "remove",
];
const SECRET_WORDS: [&str; 4] = ["secret", "token", "password", "authorization"];

/// `text` with stars for its secrets. Every offset stays where it was.
pub(super) fn blank_out(text: &str, root: &DeTable) -> String {
    let mut bytes = text.as_bytes().to_vec();
    blank_table(&mut bytes, root, false);
    String::from_utf8_lossy(&bytes).into()
}

fn blank_table(bytes: &mut [u8], table: &DeTable, is_secret: bool) {
    for (name, item) in table {
        let name = name.get_ref().to_lowercase();
        let is_secret = SECRET_TABLES.contains(&&*name)
            || SECRET_WORDS.iter().any(|word| name.contains(word) && !item.get_ref().is_table())
            || (is_secret && !PUBLIC_SETTINGS.contains(&&*name));
        blank_value(bytes, item, is_secret);
    }
}

fn blank_value(bytes: &mut [u8], item: &toml::Spanned<DeValue>, is_secret: bool) {
    match item.get_ref() {
        DeValue::Table(table) => blank_table(bytes, table, is_secret),
        DeValue::Array(items) => items.iter().for_each(|item| blank_value(bytes, item, is_secret)),
        DeValue::String(text) if text.starts_with("${") && !text.contains(":-") => {}
        value if is_secret || value.as_str().is_some_and(has_password) => {
            let shown = |byte: &u8| b"\"'\r\n".contains(byte);
            let secret = bytes.get_mut(item.span()).unwrap_or_default();
            secret.iter_mut().filter(|byte| !shown(byte)).for_each(|byte| *byte = b'*');
        }
        _ => {}
    }
}

fn has_password(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
}
