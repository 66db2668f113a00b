//! How fast bytes arrive under a bucket, as their receiver counts them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;
use crate::rig::{Bench, Gateway};

const RATES: [(&str, f64); 5] =
    [("10 KB/s", 1e4), ("1 MB/s", 1e6), ("100 MB/s", 1e8), ("700 MB/s", 7e8), ("1 GB/s", 1e9)];
const TOLERANCE: f64 = 0.02;
/// The burst is spent, and the buffers fill, before the counting starts.
const WARM_UP: Duration = Duration::from_millis(300);
const COUNTED: Duration = Duration::from_secs(2);
const PIECE: usize = 256 * 1024;

#[derive(Clone, Copy, Debug)]
enum Flow {
    Download,
    Upload,
    /// Both ways at once, in one count.
    Tunnel,
}

#[derive(Clone, Copy)]
struct Case {
    flow: Flow,
    connections: usize,
}

/// Prints how far each speed is from its rate, and says whether all were close enough.
pub(crate) fn table(bench: &Bench) -> Result<bool> {
    let names = RATES.map(|(name, _)| name).join(" | ");
    println!("| Speed against the rate | Connections | Counts in | {names} | No limit, MB/s |");
    println!("|---|--:|---|{}--:|", "--:|".repeat(RATES.len()));
    let mut all_met = true;
    for flow in [Flow::Download, Flow::Upload, Flow::Tunnel] {
        for connections in [1, 8] {
            let case = Case { flow, connections };
            let unlimited = case.speed(&bench.gateway("routes = [{ path = '/' }]")?)?;
            for store in ["memory", "Redis"] {
                let mut row = format!("| {flow:?} | {connections} | {store} |");
                for (_, rate) in RATES {
                    let error = case.speed_at(bench, rate, store == "Redis")? / rate - 1.0;
                    let percent = format!("{:+.1}%", error * 100.0);
                    row += &if error.abs() <= TOLERANCE {
                        format!(" {percent} |")
                    } else if error < 0.0 && unlimited < rate {
                        format!(" ({percent}) |")
                    } else {
                        all_met = false;
                        format!(" **{percent}** |")
                    };
                }
                println!("{row} {:.0} |", unlimited / 1e6);
            }
        }
    }
    println!(
        "\nThe target is within {}%. A miss is in bold. In brackets, this machine is slower than \
         the rate even with no limit.",
        TOLERANCE * 100.0
    );
    Ok(all_met)
}

impl Case {
    fn speed_at(self, bench: &Bench, rate: f64, uses_redis: bool) -> Result<f64> {
        let redis = uses_redis.then(|| bench.redis()).transpose()?;
        // Counting in memory during an outage would pass for Redis's work.
        let store = redis.as_ref().map(|redis| {
            let url = format!("redis://127.0.0.1:{}", redis.port);
            format!("redis = {{ url = '{url}', timeout = '5s', on_failure = 'reject' }}")
        });
        self.speed(&bench.gateway(&format!(
            "limits.speed = {{ unit = 'bytes', rate = '{rate}/s' }}\n\
             routes = [{{ limits = ['speed'] }}]\n{}",
            store.unwrap_or_default()
        ))?)
    }

    /// In bytes a second, of all the connections together.
    fn speed(self, gateway: &Gateway) -> Result<f64> {
        let mut pairs = Vec::new();
        for _ in 0..self.connections {
            pairs.extend(self.flow.open(gateway)?);
        }
        let (start, arrivals) = (Instant::now() + WARM_UP, Mutex::new(Arrivals::default()));
        let is_on = || Instant::now() < start + COUNTED;
        thread::scope(|scope| {
            for (sender, receiver) in &pairs {
                let (mut sender, mut receiver, arrivals) = (sender, receiver, &arrivals);
                scope.spawn(move || {
                    let piece = vec![b'x'; PIECE];
                    while is_on() && sender.write_all(&piece).is_ok() {}
                });
                scope.spawn(move || {
                    let mut piece = vec![0; PIECE];
                    while is_on() {
                        let count = receiver.read(&mut piece).unwrap_or(0);
                        let mut arrivals = arrivals.lock();
                        if count == 0 {
                            arrivals.is_cut |= is_on();
                            break;
                        } else if Instant::now() >= start && is_on() {
                            arrivals.note(count);
                        }
                    }
                });
            }
            thread::sleep(WARM_UP + COUNTED);
            // This wakes the threads that wait.
            for (sender, receiver) in &pairs {
                sender.shutdown(Shutdown::Both).ok();
                receiver.shutdown(Shutdown::Both).ok();
            }
        });
        arrivals.into_inner().speed().map_err(|error| format!("{:?}: {error}", self.flow).into())
    }
}

impl Flow {
    /// Exchanges the heads, and returns a sender and a receiver for each direction that flows.
    fn open(self, gateway: &Gateway) -> Result<Vec<(TcpStream, TcpStream)>> {
        const ENDLESS: &str = "Content-Length: 1000000000000\r\n\r\nx";
        const UPGRADE: &str = "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n";
        let (method, fields, response) = match self {
            Self::Download => ("GET", "\r\n", Some(("HTTP/1.1 200 OK", ENDLESS))),
            Self::Upload => ("PUT", ENDLESS, None),
            Self::Tunnel => ("GET", UPGRADE, Some(("HTTP/1.1 101 Switching Protocols", UPGRADE))),
        };
        let mut client = gateway.connect()?;
        client.send(&format!("{method} / HTTP/1.1\r\nHost: bench\r\n{fields}"))?;
        let mut upstream = gateway.accept()?;
        upstream.head(method)?;
        if let Some((status, fields)) = response {
            upstream.send(&format!("{status}\r\n{fields}"))?;
            client.head(status)?;
        }
        let (client, upstream) = (client.0.into_inner(), upstream.0.into_inner());
        Ok(match self {
            Self::Download => vec![(upstream, client)],
            Self::Upload => vec![(client, upstream)],
            Self::Tunnel => vec![(upstream.try_clone()?, client.try_clone()?), (client, upstream)],
        })
    }
}

/// Bytes come in steps, so the time is taken from one arrival to another.
#[derive(Default)]
struct Arrivals {
    first_and_last: Option<(Instant, Instant)>,
    bytes_after_first: usize,
    is_cut: bool,
}

impl Arrivals {
    fn note(&mut self, count: usize) {
        let now = Instant::now();
        match &mut self.first_and_last {
            Some((_, last)) => {
                (*last, self.bytes_after_first) = (now, self.bytes_after_first + count)
            }
            none => *none = Some((now, now)),
        }
    }

    fn speed(&self) -> Result<f64> {
        match self.first_and_last.map(|(first, last)| last - first) {
            _ if self.is_cut => Err("a connection was closed".into()),
            Some(time) if time > COUNTED / 2 => {
                Ok(self.bytes_after_first as f64 / time.as_secs_f64())
            }
            _ => Err("the bytes stopped coming".into()),
        }
    }
}
