//! Every configuration that the project shows is valid, by `schema` and by `check`.

use std::path::Path;

use serde_json::Value;

use crate::attributes::mmdb::database;
use crate::proxy::kit::pki::Ca;
use crate::support::*;

fn files(pattern: &str) -> impl Iterator<Item = (String, String)> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    glob::glob(&format!("{root}/{pattern}")).unwrap().map(|path| {
        let path = path.unwrap();
        (path.display().to_string(), std::fs::read_to_string(path).unwrap())
    })
}

fn schema_errors(text: &str) -> Option<String> {
    let schema = serde_json::from_str(&Folder::new().run(&["schema"]).stdout).unwrap();
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:sluicegate", schema).unwrap();
    let schema = compiler.compile("urn:sluicegate", &mut schemas).unwrap();
    let file: Value = toml::from_str(text).unwrap();
    schemas.validate(&file, schema).err().map(|errors| format!("{errors:#}"))
}

#[track_caller]
fn assert_valid(origin: &str, file: &Path) {
    let text = std::fs::read_to_string(file).unwrap();
    assert_eq!(schema_errors(&text), None, "{origin}");
    let folder = Folder::new();
    let mut check = folder.command(&["check", "-c", file.to_str().unwrap()]);
    let variables = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    check.envs(variables.filter(|name| !name.contains(":-")).map(|name| (name, "x".repeat(32))));
    let output = check.output().unwrap();
    assert!(output.status.success(), "{origin}\n{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_shipped_files_are_valid() {
    let all: Vec<_> = files("gateway.toml").chain(files("examples/**/*.toml")).collect();
    assert!(all.len() > 5);
    all.iter().for_each(|(path, _)| assert_valid(path, Path::new(path)));
}

/// An example that shows only a part of a file is given a listener and a route.
#[test]
fn every_example_in_the_manual_is_valid() {
    let mut count = 0;
    for (path, page) in files("README.md").chain(files("docs/*.md")) {
        for example in page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap())
        {
            let has_routes = toml::from_str::<Value>(example).expect(&path).get("routes").is_some();
            let route = if has_routes { "" } else { "[[routes]]\nupstream = 'http://127.0.0.1:1'" };
            let folder = Folder::with_config(&format!("{example}\n{route}"));
            let record = serde_json::json!({ "asn": "AS64500", "country_code": "DE" });
            for name in example.split('"').filter(|text| text.ends_with(".mmdb")) {
                folder.write(name, database(&[("192.0.2.0/24", record.clone())]));
            }
            let pair = Ca::new().issue(&["example.test"]).combined();
            for name in example.split('"').filter(|it| it.ends_with(".pem") || it.ends_with(".key"))
            {
                folder.write(name, &pair);
            }
            assert_valid(&format!("{path}\n{example}"), &folder.path("gateway.toml"));
            count += 1;
        }
    }
    assert!(count >= 3);
}

#[test]
fn the_schema_takes_lenient_spellings_and_refuses_unknown_settings() {
    let lenient = "listeners.address = ':${PORT:-0}'\n\
                   limits.a = { algorithm = 'Leaky-Bucket', rate = '5 per Minute', queue = '${N:-3}' }\n\
                   routes = { respond.status = '204', limits = 'a', when.scheme = 'HTTP' }";
    assert_valid("lenient", &Folder::with_config(lenient).path("gateway.toml"));
    assert!(schema_errors(&lenient.replace("queue", "qeueu")).unwrap().contains("qeueu"));
    assert!(schema_errors(&lenient.replace("Leaky-", "Leaking-")).is_some());
}
