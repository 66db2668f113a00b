//! Made-up logs, and a way to replay them.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::Folder;

/// Midnight at the start of 25 December 2026.
const START: i64 = 1_798_156_800;

#[derive(Clone, Copy)]
pub struct Hit {
    pub second: i64,
    pub client: u32,
    pub path: &'static str,
    pub status: u16,
}

pub fn hit(second: i64, client: u32) -> Hit {
    Hit { second, client, path: "/", status: 200 }
}

impl Hit {
    pub fn address(self) -> String {
        std::net::Ipv4Addr::from(0x0a00_0000 + self.client).to_string()
    }

    fn time(self) -> Timestamp {
        Timestamp::from_second(START + self.second).unwrap()
    }

    pub fn combined(self) -> String {
        let (time, Self { path, status, .. }) = (self.time().strftime("%d/%b/%Y:%T %z"), self);
        format!(
            "{} - - [{time}] \"GET {path} HTTP/1.1\" {status} 5 \"-\" \"curl\"\n",
            self.address()
        )
    }

    pub fn json(self, more: Value) -> String {
        let mut line = json!({
            "time": self.time().to_string(), "client": self.address(), "method": "GET",
            "scheme": "https", "host": "api.example", "path": self.path, "status": self.status,
            "limit": null,
        });
        line.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        format!("{line}\n")
    }
}

pub fn combined(hits: &[Hit]) -> String {
    hits.iter().map(|hit| hit.combined()).collect()
}

/// An hour in order of time, in which a few clients send much and most send little.
pub fn traffic(seed: u64, clients: u32, bursts: usize) -> Vec<Hit> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut hits = Vec::new();
    for _ in 0..bursts {
        let (client, start) = (random.u32(0..clients), random.i64(0..3600));
        for _ in 0..1 + 120 / random.u32(1..120) {
            let status = if random.bool() { 200 } else { 401 };
            hits.push(Hit { status, ..hit(start + random.i64(0..40), client) });
        }
    }
    hits.sort_by_key(|hit| hit.second);
    hits
}

/// A file with one limit, `it`, on every request.
pub fn with_limit(settings: &str) -> Folder {
    let route = "[[routes]]\nupstream = 'http://127.0.0.1:1'\nlimits = ['it']";
    Folder::with_config(&format!("[limits.it]\n{settings}\n{route}"))
}

#[track_caller]
pub fn report_of(folder: &Folder, arguments: &[&str]) -> Value {
    let finished = folder.run(&[&["replay", "--json"], arguments].concat());
    assert_eq!((finished.code, &*finished.stderr), (0, ""));
    serde_json::from_str(&finished.stdout).unwrap()
}

#[track_caller]
pub fn report(folder: &Folder, log: impl AsRef<[u8]>) -> Value {
    folder.write("access.log", log);
    report_of(folder, &["access.log"])
}

/// `requests`, `allowed`, `refused` and `skipped`.
pub fn totals(report: &Value) -> [u64; 4] {
    ["requests", "allowed", "refused", "skipped"].map(|name| report[name].as_u64().unwrap())
}

#[track_caller]
pub fn assert_says(text: &str, expected: &[&str]) {
    for part in expected {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
