//! A directive, and the blocks that it is inherited through.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use super::harm::Harm;
use super::variables::Piece;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) file: Rc<str>,
    pub(super) line: usize,
}

impl Place {
    pub(super) fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// Without the folders, for a comment.
    pub(super) fn short(&self) -> String {
        format!("{}:{}", self.file_name(), self.line)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

/// A set, since every location that inherits a directive has the same to say of it.
pub(super) type Texts = RefCell<BTreeSet<String>>;

#[derive(Default)]
pub(super) struct Directive {
    pub(super) name: String,
    pub(super) args: Vec<String>,
    pub(super) block: Option<Vec<Directive>>,
    pub(super) at: Place,
    /// Where it ends, unless no file has it.
    pub(super) last_line: Option<usize>,
    pub(super) taken: Cell<bool>,
    pub(super) mistakes: Texts,
    pub(super) warnings: Texts,
    pub(super) blockers: RefCell<BTreeSet<(Harm, String)>>,
    /// It is left out, and clients are served as well without it.
    pub(super) is_harmless: Cell<bool>,
}

impl Directive {
    /// Every directive of a block, at any depth.
    pub(super) fn all_in(block: &[Self]) -> Vec<&Self> {
        block.iter().flat_map(|one| [vec![one], Self::all_in(one.children())].concat()).collect()
    }

    pub(super) fn arg(&self, position: usize) -> &str {
        self.args.get(position).map_or("", String::as_str)
    }

    pub(super) fn has(&self, word: &str) -> bool {
        self.args.iter().any(|arg| arg == word)
    }

    /// The value of `NAME=value`.
    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.args.iter().rev().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    pub(super) fn children(&self) -> &[Self] {
        self.block.as_deref().unwrap_or_default()
    }

    /// Says that it is carried over, or has a warning of its own.
    pub(super) fn take(&self) -> &Self {
        self.taken.set(true);
        self
    }

    pub(super) fn take_whole(&self) {
        self.take().children().iter().for_each(Self::take_whole);
    }

    /// Whether it or anything inside it passes the test.
    pub(super) fn holds(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.holds(test))
    }

    pub(super) fn has_child(&self, names: &[&str]) -> bool {
        self.children().iter().any(|child| names.contains(&&*child.name))
    }

    /// As nginx would read it again, without its block or its `;`.
    pub(super) fn written(&self) -> String {
        let quoted = |word: &String| {
            let is_special = |sign: char| sign.is_whitespace() || "\"'{};#".contains(sign);
            if !word.is_empty() && !word.contains(is_special) && !word.contains("\\\\") {
                return word.clone();
            }
            let escaped = word.replace('\\', "\\\\").replace('"', "\\\"");
            format!("\"{}\"", escaped.replace('\n', "\\n").replace('\r', "\\r"))
        };
        [&self.name].into_iter().chain(&self.args).map(quoted).collect::<Vec<_>>().join(" ")
    }

    /// As written, and where.
    pub(super) fn caption(&self) -> String {
        let words = [&self.name].into_iter().chain(&self.args).map(String::as_str);
        format!("{} ({})", words.collect::<Vec<_>>().join(" "), self.at.short())
    }
}

/// A block and those around it, from `http` inwards.
#[derive(Clone)]
pub(super) struct Scope<'c> {
    blocks: Vec<&'c [Directive]>,
    /// The innermost block is an `if`.
    is_in_branch: bool,
    /// The directive that is running, before which the variables are read.
    pub(super) step: Option<&'c Directive>,
    /// The variables that have one value for the requests in question.
    pub(super) known: Vec<(String, Vec<Piece>)>,
}

impl<'c> Scope<'c> {
    pub(super) fn of(block: &'c [Directive]) -> Self {
        Self::of_blocks(vec![block])
    }

    fn of_blocks(blocks: Vec<&'c [Directive]>) -> Self {
        Self { blocks, is_in_branch: false, step: None, known: Vec::new() }
    }

    pub(super) fn inside(&self, directive: &'c Directive) -> Self {
        // One `if` takes the place of another.
        let outer = &self.blocks[..self.blocks.len() - usize::from(self.is_in_branch)];
        let blocks = [outer, &[directive.children()]].concat();
        Self { is_in_branch: directive.name == "if", ..Self::of_blocks(blocks) }
    }

    pub(super) fn at(&self, step: &'c Directive) -> Self {
        Self { step: Some(step), ..self.clone() }
    }

    /// Another location of the same server.
    pub(super) fn beside(&self, location: &'c Directive) -> Self {
        Self::of_blocks(vec![self.http(), self.server(), location.children()])
    }

    pub(super) fn http(&self) -> &'c [Directive] {
        self.blocks.first().copied().unwrap_or_default()
    }

    pub(super) fn server(&self) -> &'c [Directive] {
        self.blocks.get(1).copied().unwrap_or_default()
    }

    pub(super) fn innermost(&self) -> &'c [Directive] {
        self.blocks.last().copied().unwrap_or_default()
    }

    /// The blocks whose `set` directives have run: those of outer locations are skipped.
    pub(super) fn scripts(&self) -> [&'c [Directive]; 2] {
        let outer = self.blocks.len().checked_sub(2).and_then(|outer| self.blocks.get(outer));
        let is_own = |found: &Directive| std::ptr::eq(found.children(), self.innermost());
        // An `if` or a `limit_except` is a part of the location around it.
        let around = outer.filter(|outer| {
            outer.iter().any(|d| d.name != "location" && d.name != "server" && is_own(d))
        });
        [around.copied().unwrap_or(self.innermost()), self.server()]
    }

    /// The innermost block's own directives of this name.
    pub(super) fn own(&self, name: &str) -> Vec<&'c Directive> {
        self.innermost().iter().filter(|found| found.name == name).map(Directive::take).collect()
    }

    /// nginx's inheritance: a block with any of these directives inherits none of them.
    pub(super) fn list(&self, names: &[&str]) -> Vec<&'c Directive> {
        let named = |block: &&'c [Directive]| -> Vec<_> {
            block
                .iter()
                .filter(|found| names.contains(&&*found.name))
                .map(Directive::take)
                .collect()
        };
        // The overridden ones are taken too.
        let lists = self.blocks.iter().map(named);
        lists.fold(Vec::new(), |outer, own| if own.is_empty() { outer } else { own })
    }

    pub(super) fn one(&self, name: &str) -> Option<&'c Directive> {
        self.list(&[name]).pop()
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        self.one(name).is_some_and(|flag| flag.arg(0).eq_ignore_ascii_case("on"))
    }
}
