//! Imports point down the table of modules in the manual, and no files import each other in a circle.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A file's module path, such as `["policy", "path"]`.
type Module = Vec<String>;

/// A test may use any module.
const FOR_TESTS: [&str; 3] = ["fuzz", "testing", "tests"];

#[derive(Default)]
struct File {
    uses: Vec<Vec<String>>,
    /// What it only passes on with `pub use`, which is no use of its own.
    exports: Vec<Vec<String>>,
    words: BTreeSet<String>,
}

fn is_word(token: &str) -> bool {
    token.starts_with(|sign: char| sign.is_alphabetic() || sign == '_')
}

/// Words and single signs, without comments and without the file's own tests.
fn tokens(text: &str) -> Vec<&str> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let in_word = |sign: char| sign.is_alphanumeric() || sign == '_';
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let pieces = lines.flat_map(|line| line.split_inclusive(move |sign| !in_word(sign)));
    let halves = pieces.flat_map(|it| {
        <[&str; 2]>::from(it.split_at(it.trim_end_matches(|sign| !in_word(sign)).len()))
    });
    halves.filter(|token| !token.trim().is_empty()).collect()
}

/// Reads `a::b::{c, d::e}` from the front of `rest`, and adds each whole path to `paths`.
fn read_paths(rest: &mut &[&str], mut path: Vec<String>, paths: &mut Vec<Vec<String>>) {
    loop {
        match **rest {
            ["{", ..] => {
                while rest.split_off_first().is_some_and(|sign| *sign != "}") {
                    read_paths(rest, path.clone(), paths);
                    *rest = &rest[rest.iter().position(|it| [",", "}"].contains(it)).unwrap()..];
                }
                return;
            }
            [word, ":", ":", ..] if is_word(word) => {
                path.push(word.into());
                *rest = &rest[3..];
            }
            [word, ..] if is_word(word) => return paths.push([path, vec![word.into()]].concat()),
            _ => return,
        }
    }
}

fn read_file(text: &str) -> File {
    let (all, mut file) = (tokens(text), File::default());
    let mut rest = &all[..];
    while let Some(token) = rest.first() {
        let before = &all[..all.len() - rest.len()];
        if matches!(before, [.., "pub" | ")", "use"]) {
            read_paths(&mut rest, Vec::new(), &mut file.exports);
        } else if matches!(before, [.., "pub", "(", "in"]) {
            read_paths(&mut rest, Vec::new(), &mut Vec::new());
        } else if matches!(rest, [_, ":", ":", ..]) && is_word(token) {
            file.words.insert((*token).into());
            read_paths(&mut rest, Vec::new(), &mut file.uses);
        } else if !matches!(before, [.., "mod" | "."]) {
            file.words.insert((*token).into());
        }
        rest.split_off_first();
    }
    let is_used = |path: &&Vec<String>| file.words.contains(path.last().unwrap());
    file.uses.extend(file.exports.iter().filter(is_used).cloned().collect::<Vec<_>>());
    file
}

fn read_folder(folder: &Path, module: &[String], files: &mut BTreeMap<Module, File>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_root = ["mod", "lib"].contains(&name);
        let own = if is_root { module.to_vec() } else { [module, &[name.into()]].concat() };
        if FOR_TESTS.contains(&name) || name == "main" {
        } else if path.is_dir() {
            read_folder(&path, &own, files);
        } else if path.extension().is_some_and(|it| it == "rs") {
            files.insert(own, read_file(&std::fs::read_to_string(&path).unwrap()));
        }
    }
}

/// The file that defines what `path` names, through any `pub use`. None for another crate's.
fn definer(files: &BTreeMap<Module, File>, from: &Module, path: &[String]) -> Option<Module> {
    let mut module = from.clone();
    for (position, step) in path.iter().enumerate() {
        let inner = [&module[..], std::slice::from_ref(step)].concat();
        match &**step {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if FOR_TESTS.contains(&&**step) => return None,
            _ if files.contains_key(&inner) => module = inner,
            _ if position == 0 => {
                // A module that a `use` has brought in.
                let is_ours = |start: &str| ["crate", "super", "self"].contains(&start);
                let brings = |it: &&Vec<String>| it.last() == Some(step) && is_ours(&it[0]);
                let brought = files[from].uses.iter().find(brings)?;
                return definer(files, from, &[brought, &path[1..]].concat());
            }
            _ => {
                let export = files.get(&module)?.exports.iter().find(|it| it.last() == Some(step));
                return export.map_or(Some(module.clone()), |it| definer(files, &module, it));
            }
        }
    }
    Some(module)
}

fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut files = BTreeMap::new();
    read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut files);
    let of_file = |(module, file): (&Module, &File)| {
        let definers = file.uses.iter().filter_map(|path| definer(&files, module, path));
        (module.clone(), definers.filter(|it| it != module && !it.is_empty()).collect())
    };
    files.iter().map(of_file).collect()
}

#[test]
fn a_module_imports_only_from_those_after_it() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/architecture.md");
    let page = std::fs::read_to_string(page).unwrap();
    let cells = page.lines().filter_map(|row| row.strip_prefix("| `")?.split_once("/` | "));
    let layers: Vec<Vec<_>> = cells.map(|(path, _)| path.split('/').collect()).collect();
    let rank = |module: &Module| {
        let holds = |layer: &Vec<&str>| module.iter().take(layer.len()).eq(layer);
        layers.iter().position(holds).unwrap_or_else(|| panic!("the manual lacks {module:?}"))
    };
    let all = imports();
    for (module, used) in &all {
        for other in used.iter().filter(|_| !module.is_empty()) {
            assert!(rank(module) <= rank(other), "{module:?} uses {other:?}");
        }
    }
    assert!(all.values().flatten().count() > all.len());
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let all = imports();
    let reached_from = |start: &Module| {
        let (mut reached, mut ahead) = (BTreeSet::new(), Vec::from_iter(&all[start]));
        while let Some(next) = ahead.pop() {
            if reached.insert(next) {
                ahead.extend(&all[next]);
            }
        }
        reached
    };
    let mut report = String::new();
    for (module, used) in &all {
        let back = used.iter().filter(|other| reached_from(other).contains(module));
        let back: Vec<_> = back.map(|other| other.join("/")).collect();
        if !back.is_empty() {
            report += &format!("{} -> {}\n", module.join("/"), back.join(", "));
        }
    }
    assert!(report.is_empty(), "each of these imports leads back to its file:\n{report}");
}
