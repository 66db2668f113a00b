//! Imports point down the table of modules in the manual.

use regex::Regex;

const PAGE: &str = include_str!("../../docs/architecture.md");
/// Only tests are built with these, and a test may use any module.
const FOR_TESTS: [&str; 3] = ["fuzz", "testing", "tests"];

fn layers() -> Vec<&'static str> {
    let rows = PAGE.split("\n## ").next().unwrap().lines();
    let modules = rows.filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    modules.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

#[test]
fn a_module_imports_only_from_those_after_it() {
    let (layers, source) = (layers(), concat!(env!("CARGO_MANIFEST_DIR"), "/src/"));
    let import = Regex::new(r"crate::(?:\{([^;]*)\}|(\w+))").unwrap();
    let mut imports_seen = 0;
    for file in glob::glob(&format!("{}**/*.rs", glob::Pattern::escape(source))).unwrap() {
        let file = file.unwrap();
        let name = file.strip_prefix(source).unwrap().with_extension("");
        let steps: Vec<_> = name.iter().map(|step| step.to_str().unwrap()).collect();
        if matches!(steps[..], ["lib" | "main"])
            || steps.iter().any(|step| FOR_TESTS.contains(step))
        {
            continue;
        }
        let own = layers.iter().position(|layer| *layer == steps[0]);
        let own = own.unwrap_or_else(|| panic!("docs/architecture.md lacks `{}`", steps[0]));

        let text = std::fs::read_to_string(&file).unwrap();
        let without_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for (_, [paths]) in import.captures_iter(without_tests).map(|found| found.extract()) {
            for module in paths.split(',').filter_map(|path| path.trim().split("::").next()) {
                assert!(!layers[..own].contains(&module), "{} uses `{module}`", file.display());
                imports_seen += 1;
            }
        }
    }
    assert!(imports_seen > layers.len());
}
