//! The text of one file as directives.

use super::directive::{Directive, Place};
use super::grammar;
use super::grammar::UNFILLED;
use super::notes::Note;

/// Blocks and includes together.
pub(super) const DEEPEST: usize = 32;

pub(super) fn parse(file: &str, text: &str, depth: usize) -> Result<Vec<Directive>, Note> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Parser { rest: &text, at: Place { file: file.into(), line: 1 } }.block(None, depth)
}

pub(super) fn too_deep(at: &Place) -> Note {
    Note::new(at, format!("blocks and includes are nested more than {DEEPEST} deep"))
}

struct Parser<'t> {
    rest: &'t str,
    at: Place,
}

impl Parser<'_> {
    fn block(&mut self, opened: Option<&Place>, depth: usize) -> Result<Vec<Directive>, Note> {
        if depth > DEEPEST {
            return Err(too_deep(&self.at));
        }
        let mut directives = Vec::new();
        loop {
            self.skip_blanks()?;
            match (self.peek(), opened) {
                (None, None) => return Ok(directives),
                (None, Some(at)) => return Err(Note::new(at, "this block has no closing `}`")),
                (Some('}'), Some(_)) => {
                    self.advance(1);
                    return Ok(directives);
                }
                (Some(sign @ ('}' | '{' | ';')), _) => {
                    return Err(Note::new(&self.at, format!("unexpected `{sign}`")));
                }
                _ => directives.push(self.directive(depth)?),
            }
        }
    }

    fn directive(&mut self, depth: usize) -> Result<Directive, Note> {
        let at = self.at.clone();
        let (name, mut args) = (self.word()?, Vec::new());
        let unended = || Note::new(&at, format!("`{name}` has no `;` at its end"));
        let block = loop {
            let line = self.at.line;
            self.skip_blanks()?;
            match self.peek() {
                None | Some('}') => return Err(unended()),
                Some(';') => {
                    self.advance(1);
                    break None;
                }
                Some('{') => {
                    self.advance(1);
                    if name.ends_with("_by_lua_block") {
                        self.skip_lua(&at)?;
                        break Some(Vec::new());
                    }
                    break Some(self.block(Some(&at), depth + 1)?);
                }
                Some(first) => {
                    let starts_line = self.at.line > line && first.is_ascii_alphabetic();
                    let word = self.word()?;
                    // Otherwise a `deny` could vanish into the directive before it.
                    if starts_line && grammar::is_known(&word) {
                        return Err(unended());
                    }
                    args.push(word);
                }
            }
        };
        Ok(Directive {
            name,
            args,
            block,
            at,
            last_line: Some(self.at.line),
            ..Directive::default()
        })
    }

    fn word(&mut self) -> Result<String, Note> {
        let at = self.at.clone();
        let quote = self.peek().filter(|first| ['"', '\''].contains(first));
        self.advance(quote.map_or(0, char::len_utf8));
        let mut word = String::new();
        loop {
            if quote.is_none() {
                self.refuse_template()?;
            }
            match (self.peek(), quote) {
                (None, Some(_)) => return Err(Note::new(&at, "this quote is never closed")),
                (Some(sign), Some(quote)) if sign == quote => break,
                (Some('{'), None) if word.ends_with('$') => word.push('{'),
                (None | Some(' ' | '\t' | '\r' | '\n' | ';' | '{'), None) => return Ok(word),
                (Some('\\'), _) => {
                    self.advance(1);
                    match self.peek() {
                        Some(sign @ ('"' | '\'' | '\\')) => word.push(sign),
                        Some('n') => word.push('\n'),
                        Some('r') => word.push('\r'),
                        Some('t') => word.push('\t'),
                        other => word.extend(['\\'].into_iter().chain(other)),
                    }
                }
                (Some(sign), None) if sign.is_control() || is_odd_space(sign) => {
                    let code = u32::from(sign);
                    let cause =
                        format!("stray character U+{code:04X}; save the file as plain text");
                    return Err(Note::new(&self.at, cause));
                }
                (Some(sign), _) => word.push(sign),
            }
            self.advance(self.peek().map_or(0, char::len_utf8));
        }
        self.advance(1);
        match self.peek() {
            None | Some(' ' | '\t' | '\r' | '\n' | ';' | '{' | ')') => Ok(word),
            Some(sign) => Err(Note::new(&self.at, format!("unexpected `{sign}` after a quote"))),
        }
    }

    fn skip_blanks(&mut self) -> Result<(), Note> {
        loop {
            let trimmed = self.rest.trim_start_matches([' ', '\t', '\r', '\n']);
            self.advance(self.rest.len() - trimmed.len());
            if self.peek() != Some('#') {
                return self.refuse_template();
            }
            let comment = self.rest.split('\n').next().unwrap_or_default();
            if comment.trim_end().contains('\r') {
                let cause = "lines end in a carriage return alone; save the file with LF or CRLF";
                return Err(Note::new(&self.at, cause));
            }
            self.advance(comment.len());
        }
    }

    fn refuse_template(&self) -> Result<(), Note> {
        match ["{{", "{%", "<%", "%%"].into_iter().find(|mark| self.rest.starts_with(mark)) {
            Some(mark) => Err(Note::new(&self.at, format!("`{mark}` {UNFILLED}"))),
            None => Ok(()),
        }
    }

    /// Braces in Lua's strings and comments do not count.
    fn skip_lua(&mut self, opened: &Place) -> Result<(), Note> {
        let (mut open, mut quote) = (1_usize, None);
        while open > 0 {
            let sign =
                self.peek().ok_or_else(|| Note::new(opened, "this block has no closing `}`"))?;
            let mut length = sign.len_utf8();
            match (sign, quote) {
                ('\\', Some(_)) => length = self.rest.ceil_char_boundary(2),
                (_, Some(end)) => quote = quote.filter(|_| sign != end),
                ('"' | '\'', None) => quote = Some(sign),
                ('{', None) => open += 1,
                ('}', None) => open -= 1,
                _ => length = lua_passage(self.rest).unwrap_or(length),
            }
            self.advance(length);
        }
        Ok(())
    }

    fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    fn advance(&mut self, length: usize) {
        let (passed, rest) = self.rest.split_at_checked(length).unwrap_or((self.rest, ""));
        self.at.line += passed.bytes().filter(|byte| *byte == b'\n').count();
        self.rest = rest;
    }
}

/// What web pages and word processors leave where a space seems to be.
fn is_odd_space(sign: char) -> bool {
    sign.is_whitespace() || ['\u{200b}', '\u{feff}'].contains(&sign)
}

/// The length of the comment or long string that `text` starts with.
fn lua_passage(text: &str) -> Option<usize> {
    let comment = text.strip_prefix("--");
    let long_end = comment.unwrap_or(text).strip_prefix('[').and_then(|after| {
        let level = after.bytes().take_while(|byte| *byte == b'=').count();
        after[level..].starts_with('[').then(|| format!("]{}]", &after[..level]))
    });
    let end = long_end.or(comment.map(|_| "\n".into()))?;
    Some(text.find(&end).map_or(text.len(), |start| start + end.len()))
}
