//! Plays one scenario, from the start of the copy to its end.

use std::cell::RefCell;
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio::runtime::{Builder, LocalOptions};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{Instant, sleep};

use super::child::Child;
use super::copy::Orders;
use super::crowd::Crowd;
use super::plan::Plan;
use super::polite::Polite;
use super::stage::Stage;
use super::stand_in::StandIn;
use super::tally::{Counts, OVERTIME};
use super::wire::Dialler;
use super::{Options, Scenario, findings, flood};
use crate::tools::unverified_tls;

const TICK: Duration = Duration::from_millis(50);
const BACKLOG: u32 = 4096;

pub(super) fn play(options: &Options, plan: &Plan, progress: &dyn Fn(f64)) -> io::Result<Counts> {
    // With the runtime go all of the scenario's tasks and sockets.
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    runtime.block_on(async {
        let (stage, mut child) = set_up(options, plan)?;
        perform(&stage, plan, options.duration, progress).await?;
        child.check()?;
        Ok(stage.counts.borrow().clone())
    })
}

fn set_up(options: &Options, plan: &Plan) -> io::Result<(Rc<Stage>, Child)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(BACKLOG)?;
    let orders = Orders {
        listener: plan.way.listener,
        stand_in_port: listener.local_addr()?.port(),
        proxy_protocol: options.proxy_protocol,
        max_connections: plan.max_connections,
        max_in_flight: plan.lowered_slots,
        credentials: plan.credentials.clone(),
    };
    let counts = Rc::<RefCell<Counts>>::default();
    let flood_status = if plan.scenario == Scenario::LoginGuessing { plan.failure } else { 200 };
    let stand_in = StandIn { capacity: plan.capacity, flood_status, counts: counts.clone() };
    spawn_local(stand_in.serve(listener));

    let child = Child::start(&options.file, &orders)?;
    let dialler = Dialler {
        port: child.port,
        tls: plan.way.listener.has_tls.then(unverified_tls::settings).transpose()?.map(Into::into),
        proxy_protocol: options.proxy_protocol,
        own_status: plan.own_status,
    };
    let (scenario, form, is_ending) = (plan.scenario, plan.way.form.clone(), Default::default());
    Ok((Rc::new(Stage { scenario, form, dialler, counts, is_ending }), child))
}

async fn perform(
    stage: &Rc<Stage>,
    plan: &Plan,
    duration: Duration,
    progress: &dyn Fn(f64),
) -> io::Result<()> {
    let mut quiet = JoinSet::new();
    for number in 0..plan.manners.clients {
        quiet.spawn_local(Polite::new(stage, plan.manners, number).before_flood());
    }
    let clients = quiet.join_all().await;
    if findings::obstacle(&stage.counts.borrow()).is_some() {
        return Ok(());
    }

    let mut polite = JoinSet::new();
    clients.into_iter().for_each(|client| _ = polite.spawn_local(client.keep_asking()));
    if let Some(rounds) = &plan.rounds {
        let mut crowd = Crowd::new(stage, plan, rounds, progress);
        crowd.calm().await;
        if findings::obstacle(&stage.counts.borrow()).is_none() {
            stage.counts.borrow_mut().is_flooded = true;
            let is_awaited = || {
                while polite.try_join_next().is_some() {}
                !polite.is_empty()
            };
            crowd.flood(is_awaited).await;
        }
        return Ok(());
    }

    let started = Instant::now();
    stage.counts.borrow_mut().is_flooded = true;
    let _flood = flood::start(stage, plan)?;
    // The flood lasts until the last polite request has its answer, or has run out of patience.
    while !*stage.is_ending.borrow() || !polite.is_empty() {
        sleep(TICK).await;
        while polite.try_join_next().is_some() {}
        let mut counts = stage.counts.borrow_mut();
        counts.elapsed = started.elapsed();
        counts.most_reading = counts.most_reading.max(counts.reading);
        progress(counts.elapsed.div_duration_f64(duration).min(1.0));
        if counts.elapsed >= duration + OVERTIME
            || (counts.elapsed >= duration && findings::is_ripe(plan, &counts))
        {
            stage.is_ending.send_replace(true);
        }
    }
    Ok(())
}
