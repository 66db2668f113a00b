//! Mistakes and warnings, each with its place, cause and help.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// A stretch of one of the report's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    file: usize,
    start: usize,
    end: usize,
}

impl Place {
    pub(super) fn within(self, span: Range<usize>) -> Self {
        Self { file: self.file, start: span.start, end: span.end }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Located<T> {
    pub(crate) value: T,
    pub(crate) place: Place,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    is_warning: bool,
    place: Option<Place>,
    cause: String,
    help: String,
}

#[derive(Default)]
pub(crate) struct Report {
    /// Each file's name, and its text with the secrets blanked out.
    sources: RefCell<Vec<(String, String)>>,
    findings: RefCell<Vec<Finding>>,
    files_read: RefCell<Vec<PathBuf>>,
    /// Boxed, since a report is also an error value.
    advice: Option<Box<Advice>>,
    #[cfg(any(test, fuzzing))]
    every_file: Option<Box<str>>,
}

/// How a command that serves nothing reads the file.
#[derive(Default)]
struct Advice {
    /// The variables and files that only serving needs, and that were not there.
    absent: RefCell<Vec<String>>,
    switched_off: Option<&'static str>,
}

impl Report {
    /// For a command that may run far from the server's secrets. The flag that is `switched_off`
    /// reads as false, whatever the file says.
    pub(crate) fn for_advice(switched_off: Option<&'static str>) -> Self {
        Self {
            advice: Some(Box::new(Advice { switched_off, ..Advice::default() })),
            ..Self::default()
        }
    }

    /// For input that must not reach the disk: every file that it names holds `text`.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn with_every_file(text: &str) -> Self {
        Self { every_file: Some(text.into()), ..Self::default() }
    }

    pub(super) fn switches_off(&self, flag: &str) -> bool {
        self.advice.as_ref().is_some_and(|advice| advice.switched_off == Some(flag))
    }

    pub(super) fn is_for_advice(&self) -> bool {
        self.advice.is_some()
    }

    /// Whether reading may go on without `what`.
    pub(super) fn does_without(&self, what: String) -> bool {
        self.advice.as_ref().map(|advice| advice.absent.borrow_mut().push(what)).is_some()
    }

    /// The variables and files that reading went on without.
    pub(crate) fn absent(&self) -> Vec<String> {
        self.advice.iter().flat_map(|advice| advice.absent.borrow().clone()).collect()
    }

    /// Adds a file that findings may point into, and returns the place of its start.
    pub(super) fn add_source(&self, path: &Path, text: String) -> Place {
        let mut sources = self.sources.borrow_mut();
        sources.push((path.display().to_string(), text));
        Place { file: sources.len() - 1, start: 0, end: 0 }
    }

    pub(crate) fn mistake(
        &self,
        place: impl Into<Option<Place>>,
        cause: impl Into<String>,
        help: impl Into<String>,
    ) {
        let (place, cause, help) = (place.into(), cause.into(), help.into());
        self.findings.borrow_mut().push(Finding { is_warning: false, place, cause, help });
    }

    pub(crate) fn warn(&self, place: Place, cause: impl Into<String>, help: impl Into<String>) {
        let (place, cause, help) = (Some(place), cause.into(), help.into());
        self.findings.borrow_mut().push(Finding { is_warning: true, place, cause, help });
    }

    pub(crate) fn has_mistakes(&self) -> bool {
        self.findings.borrow().iter().any(|finding| !finding.is_warning)
    }

    /// The bare causes, for a line of the log.
    pub(crate) fn causes(&self) -> Vec<String> {
        self.findings.borrow().iter().map(|finding| finding.cause.clone()).collect()
    }

    /// Reads a text file that `named_at` names, or the main one.
    pub(crate) fn read_file(&self, path: &Path, named_at: Option<Place>) -> Option<String> {
        self.files_read.borrow_mut().push(path.into());
        #[cfg(any(test, fuzzing))]
        if let Some(text) = &self.every_file {
            return Some(text.to_string());
        }
        let read = read_at_rest(path).inspect_err(|error| {
            let help = match error.kind() {
                ErrorKind::InvalidData => "save it as text in UTF-8",
                ErrorKind::PermissionDenied => "let the user that runs the gateway read it",
                _ if named_at.is_some() => "check the path, which starts from this file's folder",
                _ => "name the file with `-c FILE`, or try `sluicegate demo`",
            };
            self.mistake(named_at, format!("cannot read {}: {error}", path.display()), help);
        });
        read.ok().map(|text| text.trim_start_matches('\u{feff}').into())
    }

    /// Every file that was read, or that could not be.
    pub(crate) fn files_read(&self) -> Vec<PathBuf> {
        self.files_read.borrow().clone()
    }

    /// Mistakes and then warnings, each in the order of the file.
    pub(crate) fn render(&self, in_colour: bool) -> String {
        self.rendered(in_colour).into_iter().map(|(_, text)| text + "\n\n").collect()
    }

    /// The warnings, or else the mistakes.
    pub(crate) fn each_rendered(&self, warnings: bool) -> Vec<String> {
        let wanted = self.rendered(false).into_iter().filter(|(kind, _)| *kind == warnings);
        wanted.map(|(_, text)| text).collect()
    }

    /// With each text, whether it is a warning.
    fn rendered(&self, in_colour: bool) -> Vec<(bool, String)> {
        let renderer = if in_colour { Renderer::styled() } else { Renderer::plain() };
        let (sources, mut findings) = (self.sources.borrow(), self.findings.borrow_mut());
        findings.sort();
        findings.dedup();
        let rendered = findings.iter().map(|finding| {
            let level = if finding.is_warning { Level::WARNING } else { Level::ERROR };
            let group = Group::with_title(level.primary_title(&finding.cause));
            let group = match finding.place {
                Some(Place { file, start, end }) => {
                    let (path, text) = &sources[file];
                    let span = text.floor_char_boundary(start)..text.ceil_char_boundary(end);
                    let label = AnnotationKind::Primary.span(span).label(&finding.help);
                    group.element(Snippet::source(text).path(path).annotation(label))
                }
                None => group.element(Level::HELP.message(&finding.help)),
            };
            (finding.is_warning, renderer.render(&[group]))
        });
        rendered.collect()
    }
}

/// Reads again while the file has only just been written to, since the writer may not be done.
fn read_at_rest(path: &Path) -> std::io::Result<String> {
    const REST: Duration = Duration::from_millis(20);
    const MAX_TRIES: usize = 20;
    for _ in 1..MAX_TRIES {
        let (text, file) = (std::fs::read_to_string(path), path.metadata()?);
        // A pipe can be read only once.
        let age = file.modified()?.elapsed().ok().filter(|_| file.is_file());
        match age.and_then(|age| REST.checked_sub(age)) {
            Some(rest) => std::thread::sleep(rest),
            None => return text,
        }
    }
    std::fs::read_to_string(path)
}

/// Help for a name that is not among `known`: the one that was likely meant, or else the list.
pub(super) fn suggest<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> String {
    const MAX_LISTED: usize = 24;
    let known: Vec<_> = known.into_iter().collect();
    let given = given.to_lowercase();
    let likeness = |name: &&str| (strsim::jaro_winkler(&given, &name.to_lowercase()) * 100.0) as u8;
    match known.iter().copied().rev().max_by_key(likeness) {
        None => "none is defined yet".into(),
        Some(nearest) if likeness(&nearest) >= 80 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of `{}`", known[..known.len().min(MAX_LISTED)].join("`, `")),
    }
}
