//! Joins the files of a configuration into one tree, from the disk or from `nginx -T`.

use std::io;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::directive::{Directive, Place};
use super::harm::Harm;
use super::notes::Note;
use super::syntax;

/// A file counts each time that it is included.
pub(crate) const MAX_BYTES: usize = 8 << 20;
const MAX_INCLUDES: usize = 10_000;
/// Where site fragments are kept, one below the folder that includes start from.
const SITE_FOLDERS: [&str; 4] = ["sites-available", "sites-enabled", "conf.d", "http.d"];
/// The stock files that set nothing which an import carries over, so that their absence is no loss.
const WITHOUT_RULES: [&str; 8] = [
    "mime.types",
    "options-ssl-nginx.conf",
    "modules-enabled/",
    "nginx/modules/",
    "fastcgi_params",
    "fastcgi.conf",
    "uwsgi_params",
    "scgi_params",
];

pub(crate) trait Files {
    fn read(&self, path: &Path) -> io::Result<String>;
    fn matching(&self, pattern: &str, options: MatchOptions) -> Vec<PathBuf>;
}

pub(super) struct Tree {
    pub(super) directives: Vec<Directive>,
    /// Where relative paths start.
    pub(super) folder: PathBuf,
    /// The `nginx.conf` above the folder of a site's file, and its text.
    pub(super) main: Option<(PathBuf, String)>,
    /// Of the includes, which are not in the tree.
    pub(super) warnings: Vec<Note>,
    pub(super) blockers: Vec<(Harm, Note)>,
}

pub(super) fn load(path: &Path, text: &str, files: &dyn Files) -> Result<Tree, Note> {
    let at = Place { file: path.display().to_string().into(), line: 1 };
    if text.len() > MAX_BYTES {
        return Err(too_large(&at));
    }
    let dump = Dump::split(text);
    let (path, text, files): (_, _, &dyn Files) = match dump.0.first() {
        Some((path, text)) => (&**path, &**text, &dump),
        None => (path, text, files),
    };
    let mut folder = path.parent().unwrap_or(Path::new(""));
    let mut main = None;
    if SITE_FOLDERS.iter().any(|name| folder.ends_with(name)) {
        folder = folder.parent().unwrap_or(folder);
        let path = folder.join("nginx.conf");
        main = files.read(&path).ok().map(|text| (path, text));
    }
    let (warnings, blockers, open) = (Vec::new(), Vec::new(), Vec::new());
    let mut loader = Loader { files, warnings, blockers, folder, open, bytes: 0, includes: 0 };
    let directives = loader.file(path, text, &at, 0)?;
    Ok(Tree {
        directives,
        folder: folder.into(),
        main,
        warnings: loader.warnings,
        blockers: loader.blockers,
    })
}

fn too_large(at: &Place) -> Note {
    Note::new(at, format!("the configuration is larger than {} MiB", MAX_BYTES >> 20))
}

struct Loader<'l> {
    files: &'l dyn Files,
    warnings: Vec<Note>,
    blockers: Vec<(Harm, Note)>,
    folder: &'l Path,
    open: Vec<PathBuf>,
    bytes: usize,
    includes: usize,
}

impl Loader<'_> {
    fn file(
        &mut self,
        path: &Path,
        text: &str,
        named_at: &Place,
        depth: usize,
    ) -> Result<Vec<Directive>, Note> {
        self.bytes += text.len();
        if self.bytes > MAX_BYTES {
            return Err(too_large(named_at));
        }
        if self.open.contains(&tidy(path)) {
            let cause = format!("the includes form a cycle through {}", path.display());
            return Err(Note::new(named_at, cause));
        }
        if depth > syntax::DEEPEST {
            return Err(syntax::too_deep(named_at));
        }
        self.open.push(tidy(path));
        let parsed = syntax::parse(&path.display().to_string(), text, depth)?;
        let expanded = self.expand(parsed, depth);
        self.open.pop();
        expanded
    }

    fn expand(&mut self, block: Vec<Directive>, depth: usize) -> Result<Vec<Directive>, Note> {
        let mut expanded = Vec::new();
        for mut directive in block {
            if directive.name == "include" && directive.args.len() == 1 {
                expanded.extend(self.include(&directive, depth)?);
                continue;
            }
            if let Some(inner) = directive.block.take() {
                directive.block = Some(self.expand(inner, depth + 1)?);
            }
            expanded.push(directive);
        }
        Ok(expanded)
    }

    fn include(&mut self, include: &Directive, depth: usize) -> Result<Vec<Directive>, Note> {
        let (name, at) = (include.arg(0), &include.at);
        if name.contains("${") {
            return Err(Note::new(at, format!("`{name}` {}", super::grammar::UNFILLED)));
        }
        let mut paths = vec![self.folder.join(name)];
        if name.contains(['*', '?', '[']) {
            let pattern = Path::new(&Pattern::escape(&self.folder.to_string_lossy())).join(name);
            let options = MatchOptions {
                case_sensitive: true,
                require_literal_separator: true,
                require_literal_leading_dot: true,
            };
            // To nginx `**` is `*`, not a walk of every folder below.
            paths = self.files.matching(&pattern.to_string_lossy().replace("**", "*"), options);
            paths.sort();
        }
        let holds_no_rules = WITHOUT_RULES.iter().any(|part| name.contains(part));
        if paths.is_empty() && !holds_no_rules {
            self.warnings.push(Note::new(at, format!("no file matches the include `{name}`")));
        }
        self.includes += paths.len().max(1);
        if self.includes > MAX_INCLUDES {
            return Err(Note::new(at, format!("there are more than {MAX_INCLUDES} includes")));
        }
        let mut directives = Vec::new();
        for path in paths {
            match self.files.read(&path) {
                Ok(text) => directives.extend(self.file(&path, &text, at, depth + 1)?),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    let text =
                        format!("the include `{name}` is missing, so its rules are left out");
                    self.blockers
                        .extend((!holds_no_rules).then(|| (Harm::Unread, Note::new(at, text))));
                }
                Err(error) => {
                    return Err(Note::new(at, format!("cannot read {}: {error}", path.display())));
                }
            }
        }
        Ok(directives)
    }
}

fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

/// The files that `nginx -T` prints, the main one first. Empty for any other text.
pub(crate) struct Dump(pub(crate) Vec<(PathBuf, String)>);

impl Dump {
    fn split(text: &str) -> Self {
        let mut files: Vec<(PathBuf, String)> = Vec::new();
        for line in text.trim_start_matches('\u{feff}').lines() {
            let title = line.trim().strip_prefix("# configuration file ");
            match (title.and_then(|title| title.strip_suffix(':')), files.last_mut()) {
                (Some(path), _) => files.push((path.into(), String::new())),
                // nginx's own messages, when both of its outputs were saved.
                _ if line.starts_with("nginx: ") => {}
                (None, Some((_, content))) => content.extend([line, "\n"]),
                (None, None) if line.trim().is_empty() || line.starts_with('#') => {}
                (None, None) if line.contains(" [warn] ") => {}
                (None, None) => break,
            }
        }
        Self(files)
    }
}

impl Files for Dump {
    fn read(&self, path: &Path) -> io::Result<String> {
        let found = self.0.iter().find(|(name, _)| name == path);
        found.map(|(_, text)| text.clone()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn matching(&self, pattern: &str, options: MatchOptions) -> Vec<PathBuf> {
        let Ok(pattern) = Pattern::new(pattern) else { return Vec::new() };
        let paths = self.0.iter().map(|(path, _)| path);
        paths.filter(|path| pattern.matches_path_with(path, options)).cloned().collect()
    }
}
