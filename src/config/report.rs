//! Mistakes and warnings, each with its place, cause and help.

use std::cell::RefCell;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use annotate_snippets::{Group, Level, Renderer};

use super::source::{Position, Source};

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
    sources: RefCell<Vec<Source>>,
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
        let source = Source::new(path.display().to_string(), text, Position::default());
        self.sources.borrow_mut().push(source);
        self.last_source()
    }

    pub(super) fn last_source(&self) -> Place {
        Place { file: self.sources.borrow().len().saturating_sub(1), start: 0, end: 0 }
    }

    /// Says that the last source is a later piece of `first`: it has `repeated` bytes from the
    /// start of that, and then what comes at `start`. It is kept only if a finding points into it.
    pub(super) fn continue_source(&self, first: Place, repeated: usize, start: Position) {
        let (mut sources, mut findings) = (self.sources.borrow_mut(), self.findings.borrow_mut());
        let Some(piece) = sources.pop() else { return };
        let places = findings.iter_mut().rev().map_while(|finding| finding.place.as_mut());
        let mut is_quoted = false;
        for place in places.take_while(|place| place.file == sources.len()) {
            is_quoted |= place.start >= repeated;
            *place = match place.start.checked_sub(repeated) {
                Some(start) => place.within(start..place.end - repeated),
                None => first.within(place.start..place.end),
            };
        }
        if is_quoted {
            let text = piece.text.get(repeated..).unwrap_or_default().into();
            sources.push(Source::new(piece.path, text, start));
        }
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
        let read = read_at_rest(path).inspect_err(|error| self.unreadable(path, named_at, error));
        read.ok().map(|text| text.trim_start_matches('\u{feff}').into())
    }

    /// The same for a file that may be too large to hold. If it is written to meanwhile, what
    /// `read` found is forgotten, and it is called again with a copy that was taken at one moment.
    pub(super) fn stream_file<T>(
        &self,
        path: &Path,
        named_at: Option<Place>,
        mut read: impl FnMut(&mut dyn Read) -> io::Result<T>,
    ) -> Option<T> {
        let found_before = self.findings.borrow().len();
        let mut stream = || {
            #[cfg(any(test, fuzzing))]
            if self.every_file.is_some() {
                return None;
            }
            let found = path.metadata().ok().filter(Metadata::is_file)?;
            std::thread::sleep(rest_needed(&found).unwrap_or_default());
            let mut file = File::open(path).ok()?;
            let before = file.metadata().ok().filter(|it| rest_needed(it).is_none())?;
            let (outcome, after) = (read(&mut file).ok()?, file.metadata().ok()?);
            (before.modified().ok()? == after.modified().ok()?).then_some(outcome)
        };
        if let Some(outcome) = stream() {
            self.files_read.borrow_mut().push(path.into());
            return Some(outcome);
        }
        self.findings.borrow_mut().truncate(found_before);
        let text = self.read_file(path, named_at)?;
        read(&mut text.as_bytes()).inspect_err(|error| self.unreadable(path, named_at, error)).ok()
    }

    /// The same for a file that is not text. `help` is for one that `read` finds invalid.
    pub(super) fn read_with<T>(
        &self,
        Located { value: path, place }: &Located<PathBuf>,
        help: &str,
        read: fn(&Path) -> io::Result<T>,
    ) -> Option<T> {
        #[cfg(any(test, fuzzing))]
        if self.every_file.is_some() {
            self.mistake(*place, "only text files are at hand", help);
            return None;
        }
        let report = |error: &io::Error| match error.kind() {
            ErrorKind::InvalidData => {
                self.mistake(*place, format!("cannot read {}: {error}", path.display()), help);
            }
            _ => self.unreadable(path, Some(*place), error),
        };
        read(path).inspect_err(report).ok()
    }

    fn unreadable(&self, path: &Path, named_at: Option<Place>, error: &io::Error) {
        let help = match error.kind() {
            ErrorKind::InvalidData => "save it as text in UTF-8",
            ErrorKind::PermissionDenied => "let the user that runs the gateway read it",
            _ if named_at.is_some() => "check the path, which starts from this file's folder",
            _ => "name the file with `-c FILE`, or try `sluicegate demo`",
        };
        self.mistake(named_at, format!("cannot read {}: {error}", path.display()), help);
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
                    sources[file].quote(start..end, &finding.help, group)
                }
                None => group.element(Level::HELP.message(&finding.help)),
            };
            (finding.is_warning, renderer.render(&[group]))
        });
        rendered.collect()
    }
}

/// Reads again while the file has only just been written to, since the writer may not be done.
fn read_at_rest(path: &Path) -> io::Result<String> {
    const MAX_TRIES: usize = 20;
    for _ in 1..MAX_TRIES {
        let text = std::fs::read_to_string(path);
        match rest_needed(&path.metadata()?) {
            Some(rest) => std::thread::sleep(rest),
            None => return text,
        }
    }
    std::fs::read_to_string(path)
}

fn rest_needed(file: &Metadata) -> Option<Duration> {
    const REST: Duration = Duration::from_millis(20);
    // A pipe can be read only once.
    REST.checked_sub(file.modified().ok()?.elapsed().ok().filter(|_| file.is_file())?)
}

/// Help for a name that is not among `known`: the one that was likely meant, or else the list.
pub(super) fn suggest<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> String {
    const MAX_LISTED: usize = 32;
    /// Comparing takes the product of two lengths.
    const MAX_COMPARED: usize = 256;
    let known: Vec<_> = known.into_iter().collect();
    let given: String = given.to_lowercase().chars().take(MAX_COMPARED).collect();
    let likeness = |name: &&str| (strsim::jaro_winkler(&given, &name.to_lowercase()) * 100.0) as u8;
    match known.iter().copied().rev().max_by_key(likeness) {
        None => "none is defined yet".into(),
        Some(nearest) if likeness(&nearest) >= 80 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of `{}`", known[..known.len().min(MAX_LISTED)].join("`, `")),
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_file_that_is_rewritten_while_it_streams_is_read_again() {
        let (file, report) = (tempfile::NamedTempFile::new().unwrap(), Report::default());
        std::fs::write(&file, "old").unwrap();
        file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let outcome = report.stream_file(file.path(), None, |input| {
            let text = io::read_to_string(input)?;
            if text == "old" {
                report.mistake(None, "torn", "");
                std::fs::write(&file, "new")?;
                file.as_file().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1))?;
            }
            Ok(text)
        });
        assert_eq!((outcome.as_deref(), report.has_mistakes()), (Some("new"), false));
    }
}
