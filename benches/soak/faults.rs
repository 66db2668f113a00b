//! The reloads and faults of each cycle.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::rig::{CONFIG, Rig, Service};
use crate::time::{self, Span};
use crate::{Result, config};

#[derive(Clone, Copy)]
enum Event {
    Reload,
    BadReload,
    Kill(Service),
    Restart(Service),
    Pause(Service),
    Resume(Service),
}

/// By the second. Some reloads fall within a fault, and the cycle ends in calm.
const SCHEDULE: [(u64, Event); 16] = {
    use Event::*;
    use Service::*;
    [
        (3, Reload),
        (4, Kill(Upstream(0))),
        (6, Restart(Upstream(0))),
        (8, Kill(Redis)),
        (12, Restart(Redis)),
        (14, BadReload),
        (15, Pause(Upstream(1))),
        (17, Reload),
        (18, Resume(Upstream(1))),
        (23, Pause(Redis)),
        (25, Reload),
        (27, Resume(Redis)),
        (29, Kill(Upstream(0))),
        (29, Kill(Upstream(1))),
        (31, Restart(Upstream(0))),
        (31, Restart(Upstream(1))),
    ]
};

#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) reloads: u32,
    pub(crate) bad_reloads: u32,
    /// Each lies wholly within the time for which the service was away.
    pub(crate) redis: Vec<Span>,
    pub(crate) upstreams: Vec<Span>,
    under_way: Vec<(Service, f64)>,
}

impl Faults {
    pub(crate) fn cycle(&mut self, rig: &mut Rig, start: Instant) -> Result<()> {
        for (second, event) in SCHEDULE {
            sleep((start + Duration::from_secs(second)).saturating_duration_since(Instant::now()));
            match event {
                Event::Reload => {
                    self.reloads += 1;
                    reload(rig, &config::gateway(&rig.ports, self.reloads))?;
                }
                Event::BadReload => {
                    self.bad_reloads += 1;
                    let good = config::gateway(&rig.ports, self.reloads);
                    reload(rig, &format!("{good}\n[[routes]]\nlimits = [\"nowhere\"]\n"))?;
                }
                Event::Kill(service) => self.begin(rig, service, Signal::KILL)?,
                Event::Pause(service) => self.begin(rig, service, Signal::STOP)?,
                Event::Restart(service) => {
                    self.end(service);
                    rig.restart(service)?;
                }
                Event::Resume(service) => {
                    self.end(service);
                    rig.signal(service, Signal::CONT)?;
                }
            }
        }
        Ok(())
    }

    fn begin(&mut self, rig: &mut Rig, service: Service, signal: Signal) -> Result<()> {
        rig.signal(service, signal)?;
        self.under_way.push((service, time::now()));
        Ok(())
    }

    fn end(&mut self, service: Service) {
        let spans = if service == Service::Redis { &mut self.redis } else { &mut self.upstreams };
        let ended = self.under_way.extract_if(.., |(away, _)| *away == service);
        spans.extend(ended.map(|(_, from)| Span { from, to: time::now() }));
    }
}

fn reload(rig: &mut Rig, text: &str) -> Result<()> {
    fs::write(rig.file(CONFIG), text)?;
    rig.signal_gateway(Signal::HUP)
}
