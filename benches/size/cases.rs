//! What is made large, and what is measured of it. Each case checks that the work was done.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};

use crate::gateway::{Bench, Client, Gateway, megabytes};
use crate::process::{self, Server};
use crate::{Result, usage};

type Figures = Result<Vec<(&'static str, f64)>>;

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) usual: usize,
    pub(crate) measure: fn(&Bench, usize) -> Figures,
}

pub(crate) const CASES: [Case; 7] = [
    Case { name: "keys in the state file", usual: 1_000_000, measure: state_file },
    Case { name: "consumers", usual: 100_000, measure: consumers },
    Case { name: "limits", usual: 1000, measure: limits },
    Case { name: "regex routes", usual: 1000, measure: regex_routes },
    Case { name: "bans with Redis", usual: 1000, measure: bans },
    Case { name: "lines of 60 KB to replay", usual: 1500, measure: replay },
    Case { name: "customers' usage for a month", usual: 10_000, measure: usage::month },
];

fn expect(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// The peak is of all its life so far.
fn start_and_memory(gateway: &Gateway, resting: f64) -> Figures {
    Ok(vec![
        ("Start, s", gateway.start_seconds),
        ("CPU to start, s", gateway.start_cpu_seconds),
        ("Memory at rest, MB", resting),
        ("Peak over that", gateway.peak_memory()? / resting),
    ])
}

fn state_file(bench: &Bench, keys: usize) -> Figures {
    // Every key is an empty bucket that stays so.
    let state = postcard::to_stdvec(&(u64::MAX / 4, 86_400_000_000_000_u64))?;
    let limit = (1_u8, "a token_bucket window=none key=ip", [0_u8; 16], keys * (10 + state.len()));
    let mut file = postcard::to_extend(&limit, b"sluicegate state 2\n".to_vec())?;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..keys {
        // Nine bytes with seven random bits each, and one with the last bit.
        let bits = random.u128(..) & 0x01_ff_ff_ff_ff_ff_ff_ff_ff_ff | 0x80_80_80_80_80_80_80_80_80;
        file.extend_from_slice(&bits.to_le_bytes()[..10]);
        file.extend_from_slice(&state);
    }
    file.extend([0, 0]);
    file.extend_from_slice(digest(&SHA256, &file).as_ref());
    fs::write(bench.path("state"), file)?;

    let config = format!(
        "server.state_file = 'state'\nlimits.a = {{ rate = '1/day', max_keys = {keys} }}
         routes = [{{ respond = {{}} }}, {{ path = '/a', respond = {{}}, limits = 'a' }}]"
    );
    // The start that is measured reads the keys in the order in which a gateway saves them.
    let resting = bench.resting_memory(&config)?;
    let mut gateway = bench.start(&config)?;
    let saved_at = || bench.path("state").metadata().and_then(|file| file.modified()).ok();
    let at_start = saved_at();
    expect((0..6).any(|_| process::wait_until(|| saved_at() != at_start)), "it did not save")?;
    let mut figures = start_and_memory(&gateway, resting)?;
    expect(gateway.metric("sluicegate_limit_keys")? == keys as f64, "keys were lost")?;
    let (began, id) = (Instant::now(), rustix::process::Pid::from_child(&gateway.server.child));
    rustix::process::kill_process(id, rustix::process::Signal::TERM)?;
    expect(gateway.server.child.wait()?.success(), "it did not stop well")?;
    figures.push(("Save and exit, s", began.elapsed().as_secs_f64()));
    Ok(figures)
}

fn consumers(bench: &Bench, count: usize) -> Figures {
    let mut file = BufWriter::new(File::create(bench.path("consumers.toml"))?);
    for number in 0..count {
        let key = hex::encode(digest(&SHA256, number.to_string().as_bytes()));
        let settings = format!("name = 'customer-{number}'\nplan = 'pro'\nkeys = ['sha256:{key}']");
        writeln!(file, "[[consumers.list]]\n{settings}\n")?;
    }
    file.flush()?;
    let config = "consumers = { file = 'consumers.toml', from = 'query:key' }\nroutes.usage = true";
    let (resting, gateway) = (bench.resting_memory(config)?, bench.start(config)?);
    let last = count - 1;
    let usage = Client::connect(gateway.server.port)?.send(&format!("GET /?key={last}"), "")?;
    expect(usage.contains(&format!("customer-{last}")), "the last consumer is unknown")?;
    start_and_memory(&gateway, resting)
}

fn limits(bench: &Bench, count: usize) -> Figures {
    let with_route = |number| {
        format!(
            "[limits.limit{number}]\nrate = '10/s'\n\
             [[routes]]\npath = '/{number}'\nrespond = {{}}\nlimits = 'limit{number}'\n"
        )
    };
    let config = (0..count).map(with_route).collect::<String>() + "[[routes]]\nrespond = {}";
    let (resting, gateway) = (bench.resting_memory(&config)?, bench.start(&config)?);
    let mut figures = start_and_memory(&gateway, resting)?;
    figures.extend(reload(&gateway)?);
    Ok(figures)
}

/// Meanwhile a client makes one request after another, each on a new connection.
fn reload(gateway: &Gateway) -> Figures {
    let (admin, began) = (gateway.admin, Instant::now());
    let reloading = std::thread::spawn(move || -> Result<f64> {
        Client::connect(admin)?.send("POST /api/v1/reload", "{}")?;
        let seconds = began.elapsed().as_secs_f64();
        // The old configuration is freed in this time.
        std::thread::sleep(Duration::from_millis(600));
        Ok(seconds)
    });
    let mut longest = Duration::ZERO;
    while !reloading.is_finished() {
        let sent = Instant::now();
        Client::connect(gateway.server.port)?.send("GET /", "")?;
        longest = longest.max(sent.elapsed());
        std::thread::sleep(Duration::from_millis(2));
    }
    let seconds = reloading.join().map_err(|_| "the reload's thread panicked")??;
    Ok(vec![("Reload, s", seconds), ("Slowest request meanwhile, ms", longest.as_secs_f64() * 1e3)])
}

fn regex_routes(bench: &Bench, count: usize) -> Figures {
    const REQUESTS: usize = 3000;
    // An expression and a path for it. `#` stands for the route's number.
    const SHAPES: [[&str; 2]; 3] = [
        ["^/api/v1/service#/([0-9]+)$", "/api/v1/service#/42"],
        ["^/tenants/[^/]+/report#/?$", "/tenants/acme/report#"],
        [r"\.(png|jpe?g)-#$", "/images/a.png-#"],
    ];
    let shape = |number: usize| SHAPES[number % 3].map(|it| it.replace('#', &number.to_string()));
    let route = |number| {
        format!("[[routes]]\npath_regex = '{}'\nrespond.body = '{number}'\n", shape(number)[0])
    };
    let config: String = (0..count).map(route).collect();
    let gateway = bench.start(&(config + "[[routes]]\nrespond = {}"))?;
    let (mut client, mut random) =
        (Client::connect(gateway.server.port)?, fastrand::Rng::with_seed(1));
    let mut send = |_| {
        let number = random.usize(..count);
        let answer = client.send(&format!("GET {}", shape(number)[1]), "")?;
        expect(answer == number.to_string(), "a request took the wrong route")
    };
    let before = gateway.cpu_seconds()?;
    (0..REQUESTS).try_for_each(&mut send)?;
    let each = (gateway.cpu_seconds()? - before) / REQUESTS as f64;
    let mut figures =
        vec![("Start, s", gateway.start_seconds), ("CPU for a request, µs", each * 1e6)];
    figures.extend(reload(&gateway)?);
    Ok(figures)
}

fn bans(bench: &Bench, count: usize) -> Figures {
    const SINGLY: usize = 4;
    let port = process::free_port()?;
    let settings = format!("bind 127.0.0.1\nport {port}\nsave ''");
    let mut command = bench.command(&process::find("redis-server")?);
    let _redis = Server::start(&mut command, &bench.path("redis.conf"), &settings, port)?;
    let config = format!("redis.url = 'redis://127.0.0.1:{port}'\nroutes.respond = {{}}");
    let (one, other) = (bench.start(&config)?, bench.start(&config)?);
    let mut admin = Client::connect(one.admin)?;
    // Returns the CPU time that both gateways took, until the other had them all.
    let mut ban = |numbers: std::ops::Range<usize>| -> Result<f64> {
        let (before, total) = (one.cpu_seconds()? + other.cpu_seconds()?, numbers.end as f64);
        for number in numbers {
            let ip = format!("10.0.{}.{}", number / 256, number % 256);
            admin.send("POST /api/v1/bans", &format!(r#"{{"ip":"{ip}","duration":"1h"}}"#))?;
        }
        let has_all = || {
            std::thread::sleep(Duration::from_millis(250));
            other.metric("sluicegate_banned_networks").is_ok_and(|bans| bans == total)
        };
        expect(process::wait_until(has_all), "the bans did not reach the other gateway")?;
        Ok(one.cpu_seconds()? + other.cpu_seconds()? - before)
    };
    let all = ban(0..count - SINGLY)?;
    let singly =
        (count - SINGLY..count).map(|number| ban(number..number + 1)).sum::<Result<f64>>()?;
    Ok(vec![
        ("CPU to make them, two gateways, s", all),
        ("CPU for one more, ms", singly / SINGLY as f64 * 1e3),
    ])
}

fn replay(bench: &Bench, lines: usize) -> Figures {
    let config =
        "listeners.address = ':0'\nlimits.a.rate = '5/s'\nroutes = { respond = {}, limits = 'a' }";
    fs::write(bench.path("gateway.toml"), config)?;
    let (mut command, began) = (bench.command(&bench.program), Instant::now());
    command.args(["replay", "--json", "-"]).stdin(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.stdout(File::create(bench.path("report"))?).spawn()?;
    let (mut input, path) = (child.stdin.take().ok_or("it has no input")?, "a".repeat(60_000));
    for line in 0..lines {
        let (minute, second) = (line / 600, line / 10 % 60);
        let time = format!("01/Jan/2026:00:{minute:02}:{second:02} +0000");
        let line = format!("192.0.2.1 - - [{time}] \"GET /{path} HTTP/1.1\" 200 2\n");
        input.write_all(line.as_bytes())?;
    }
    let mut peak = megabytes(child.id(), "VmHWM:")?;
    drop(input);
    while child.try_wait()?.is_none() {
        peak = megabytes(child.id(), "VmHWM:").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    let report: serde_json::Value = serde_json::from_slice(&fs::read(bench.path("report"))?)?;
    expect(report["requests"] == lines, "the log was not replayed in full")?;
    Ok(vec![("Time, s", began.elapsed().as_secs_f64()), ("Peak memory, MB", peak)])
}
