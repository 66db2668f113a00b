//! Text that is fit for a terminal: the reports' colours, and clients' text made harmless.

use clap::builder::styling::{AnsiColor, Style};

/// The default has no colours.
#[derive(Clone, Copy, Default)]
pub(crate) struct Palette {
    pub(crate) bold: Style,
    pub(crate) faint: Style,
    pub(crate) good: Style,
    pub(crate) caution: Style,
    pub(crate) bad: Style,
    /// Lines to copy into the file.
    pub(crate) setting: Style,
}

impl Palette {
    pub(crate) const COLOURED: Self = Self {
        bold: Style::new().bold(),
        faint: Style::new().dimmed(),
        good: AnsiColor::Green.on_default().bold(),
        caution: AnsiColor::Yellow.on_default().bold(),
        bad: AnsiColor::Red.on_default().bold(),
        setting: AnsiColor::Cyan.on_default(),
    };
}

pub(crate) fn paint(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}

/// At most `most` characters, with all that a terminal might act on spelt out.
pub(crate) fn printable(text: &str, most: usize) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if shown.chars().count() >= most {
            return shown + "…";
        }
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}
