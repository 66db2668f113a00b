//! The same work with and without a limit, in interleaved rounds.
//!
//! Each round has new gateways, so that no process's luck with its memory layout lasts.

use crate::Result;
use crate::rig::Bench;
use crate::rounds::{Ratio, interleave};
use crate::statistics::median;
use crate::streams::{Api, Player, Stream};

const SMALL_PROMPT: usize = 200;
const WARM_UP: u32 = 200;

#[derive(Clone, Copy)]
enum Target {
    MicrosecondsMore(f64),
    /// To within what such rounds can resolve.
    NoDifference,
}

pub(crate) fn first_token(bench: &Bench) -> Result<bool> {
    const REQUESTS: u32 = 100;
    print_heading("Time to the first token, µs");
    let mut all_met = true;
    for (name, prompt_bytes) in
        [("A prompt of 200 B", SMALL_PROMPT), ("A prompt of 100 KB", 100_000)]
    {
        let stream = Stream::new(Api::OpenAi, prompt_bytes);
        all_met &= compare(bench, name, Target::MicrosecondsMore(1000.0), |is_metered| {
            let mut player = Player::start(bench, is_metered)?;
            let times = (0..REQUESTS).map(|_| Ok(player.play(&stream, 0)?.as_secs_f64() * 1e6));
            let times = times.collect::<Result<Vec<_>>>()?;
            player.finish().map(|()| median(&times))
        })?;
    }
    Ok(all_met)
}

pub(crate) fn events(bench: &Bench) -> Result<bool> {
    const EVENTS: u32 = 4000;
    print_heading("CPU for an event, µs");
    let mut all_met = true;
    for (name, api) in
        [("OpenAI, with the usage hidden", Api::OpenAi), ("Anthropic", Api::Anthropic)]
    {
        let stream = Stream::new(api, SMALL_PROMPT);
        all_met &= compare(bench, name, Target::MicrosecondsMore(2.0), |is_metered| {
            let mut player = Player::start(bench, is_metered)?;
            player.play(&stream, WARM_UP)?;
            let before = player.gateway.cpu_microseconds()?;
            player.play(&stream, EVENTS)?;
            let used = player.gateway.cpu_microseconds()? - before;
            player.finish().map(|()| used / f64::from(EVENTS))
        })?;
    }
    Ok(all_met)
}

/// The two files differ only in what the other routes' limits count.
pub(crate) fn plain(bench: &Bench) -> Result<bool> {
    const REQUESTS: u32 = 4000;
    const REQUEST: &str = "GET / HTTP/1.1\r\nHost: bench\r\n\r\n";
    print_heading("CPU for a plain request, µs");
    compare(bench, "Units on other routes", Target::NoDifference, |has_units| {
        let [a, b, c] =
            if has_units { ["llm_tokens", "bytes", "messages"] } else { ["requests"; 3] };
        let gateway = bench.gateway(&format!(
            "limits.own = {{ rate = '1000000/s' }}
             limits.a = {{ unit = '{a}', rate = '1000/s' }}
             limits.b = {{ unit = '{b}', rate = '1000/s' }}
             limits.c = {{ unit = '{c}', rate = '1000/s' }}
             routes = [{{ limits = ['own'] }}, {{ path = '/other', limits = ['own', 'a', 'b', 'c'] }}]"
        ))?;
        let mut client = gateway.connect()?;
        client.send(REQUEST)?;
        let mut upstream = gateway.accept()?;
        let mut serve = |requests| {
            for _ in 0..requests {
                upstream.message("GET")?;
                upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")?;
                client.message("HTTP/1.1 200")?;
                client.send(REQUEST)?;
            }
            gateway.cpu_microseconds()
        };
        let before = serve(WARM_UP)?;
        Ok((serve(REQUESTS)? - before) / f64::from(REQUESTS))
    })
}

fn print_heading(figure: &str) {
    println!("| {figure} | Without | With | Difference | Ratio | Target |");
    println!("|---|--:|--:|--:|--:|---|");
}

/// Prints a row, and says whether the target was met. `measure` is told if it is with the limit.
fn compare(
    bench: &Bench,
    name: &str,
    target: Target,
    mut measure: impl FnMut(bool) -> Result<f64>,
) -> Result<bool> {
    let results = interleave(&mut [false, true], bench.rounds, |is_with| measure(*is_with))?;
    let (without, with) = (&results[0], &results[1]);
    let difference = median(&Vec::from_iter(with.iter().zip(without).map(|(a, b)| a - b)));
    let ratio = Ratio::of(with, without);
    let (is_met, target) = match target {
        Target::MicrosecondsMore(most) => (difference < most, format!("under {most} µs more")),
        Target::NoDifference => (ratio.median < 1.02, "under 1.02x".into()),
    };
    let (without, with, verdict) =
        (median(without), median(with), if is_met { "met" } else { "**missed**" });
    println!(
        "| {name} | {without:.2} | {with:.2} | {difference:+.2} | {ratio:.3} | {target}: {verdict} |"
    );
    Ok(is_met)
}
