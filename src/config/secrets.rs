//! Blanks out secrets in the text that messages quote, since those messages end up in logs.

use toml::de::{DeTable, DeValue};

/// In these tables every string is taken for a secret, so that a misspelt name hides one too.
const SECRET_TABLES: &[&str] =
    &["jwt", "consumers", "list", "request_headers", "redis", "admin", "tracing"];
/// These go by name alone, not by declaration: the text may be misspelt, misplaced or not parse.
const PUBLIC_SETTINGS: &str = "address algorithms audience ca cert cluster file from issuer leeway \
    master name nodes on_failure plan prefix public_key rate refresh remove sample sentinels service_name timeout url";
const SECRET_WORDS: [&str; 4] = ["secret", "token", "password", "authorization"];

/// `text` with stars for its secrets. Every offset stays where it was.
pub(super) fn blank_out(text: &str, root: &DeTable, syntax_error_at: Option<usize>) -> String {
    let mut bytes = text.as_bytes().to_vec();
    blank_table(&mut bytes, root, false);
    if let Some(offset) = syntax_error_at {
        blank_broken_line(&mut bytes, offset.min(text.len()));
    }
    String::from_utf8_lossy(&bytes).into()
}

/// What does not parse is not in the table, so that line is judged by its words.
fn blank_broken_line(bytes: &mut [u8], offset: usize) {
    let start = bytes[..offset].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    let line = bytes[start..].split_mut(|byte| *byte == b'\n').next().unwrap_or_default();
    let words = line.to_ascii_lowercase();
    let end_of = |word: &&str| {
        words.windows(word.len()).position(|at| at == word.as_bytes()).map(|at| at + word.len())
    };
    let hints = [
        "secret",
        "token ",
        "token=",
        "password",
        "authorization",
        "keys",
        "-key",
        "redis://",
        "rediss://",
        "url:",
    ];
    if let Some(from) = hints.iter().filter_map(end_of).min() {
        blank(&mut line[from..], b"=[]{} ");
    }
}

fn blank(secret: &mut [u8], also_shown: &[u8]) {
    let is_shown = |byte: &u8| b"\"'\r\n".contains(byte) || also_shown.contains(byte);
    secret.iter_mut().filter(|byte| !is_shown(byte)).for_each(|byte| *byte = b'*');
}

fn blank_table(bytes: &mut [u8], table: &DeTable, is_secret: bool) {
    for (name, item) in table {
        let name = name.get_ref().to_lowercase();
        let is_secret = SECRET_TABLES.contains(&&*name)
            || SECRET_WORDS.iter().any(|word| name.contains(word) && !item.get_ref().is_table())
            || (is_secret && !PUBLIC_SETTINGS.split(' ').any(|public| public == name));
        blank_value(bytes, item, is_secret);
        blank_list_urls(bytes, item, name.ends_with("ips") || name == "trusted_proxies");
    }
}

fn blank_value(bytes: &mut [u8], item: &toml::Spanned<DeValue>, is_secret: bool) {
    match item.get_ref() {
        DeValue::Table(table) => blank_table(bytes, table, is_secret),
        DeValue::Array(items) => items.iter().for_each(|item| blank_value(bytes, item, is_secret)),
        DeValue::String(text) if text.starts_with("${") && !text.contains(":-") => {}
        value if is_secret || value.as_str().is_some_and(has_password) => {
            blank(bytes.get_mut(item.span()).unwrap_or_default(), b"");
        }
        _ => {}
    }
}

/// The path or the query of an address list's URL may be what gives access to it.
fn blank_list_urls(bytes: &mut [u8], item: &toml::Spanned<DeValue>, lists_addresses: bool) {
    match item.get_ref() {
        DeValue::Array(all) => {
            all.iter().for_each(|it| blank_list_urls(bytes, it, lists_addresses))
        }
        DeValue::String(text)
            if text.trim_start().starts_with("url:")
                || (lists_addresses && text.contains("://")) =>
        {
            let written = bytes.get_mut(item.span()).unwrap_or_default();
            let host = memchr::memmem::find(written, b"://").map_or(0, |scheme| scheme + 3);
            if let Some(end) = written[host..].iter().position(|byte| b"/?".contains(byte)) {
                blank(&mut written[host + end + 1..], b"");
            }
        }
        _ => {}
    }
}

fn has_password(text: &str) -> bool {
    (text.contains(':') && text.contains('@')) || text.contains("pass=")
}
