//! `[usage]`.

use std::path::PathBuf;

use super::Located;
use super::forms::TextLike;
use super::reader::Table;
use super::setting::section;

section!(USAGE {
    file: TextLike(&["usage.db"]), required("`file = \"usage.db\"`") => "The ledger, an SQLite file on a local disk. The gateway makes it. A reload can add it, but moving or removing it needs a restart.";
});

pub(super) fn read(table: &Table) -> Option<Located<PathBuf>> {
    let value = table.get(&USAGE.file)?;
    let text = value.text()?;
    if ["off", "none", ":memory:"].contains(&&*text.to_lowercase()) {
        let help = "write a path, or leave out `[usage]` to keep no ledger";
        return value.reject(format!("this would be a file named `{text}`"), help);
    }
    Some(value.located(value.beside(&text)))
}
