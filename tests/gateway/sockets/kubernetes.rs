//! The Kubernetes manifests, and the order of events in a rollout.

use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::load::Load;
use super::seconds;
use crate::fleet::servers::{Redis, free_port};
use crate::proxy::kit::program;
use crate::support::*;

const SETTINGS: &str = include_str!("../../../deploy/kubernetes/gateway.toml");
const MANIFEST: &str = include_str!("../../../deploy/kubernetes/gateway.yaml");
const REDIS: &str = include_str!("../../../deploy/kubernetes/redis.yaml");
const SECRETS: [(&str, &str); 2] = [("ADMIN_TOKEN", "t0ken"), ("REDIS_PASSWORD", "passw0rd")];

/// The first value of `key` after the text `under`.
fn value(under: &str, key: &str) -> &'static str {
    let rest = MANIFEST.split_once(under).unwrap().1.split_once(&format!("{key}: ")).unwrap().1;
    rest.lines().next().unwrap()
}

fn number(under: &str, key: &str) -> u64 {
    value(under, key).parse().unwrap()
}

#[test]
fn the_configuration_is_valid_and_agrees_with_the_manifests() {
    let folder = Folder::with_config(SETTINGS);
    let checked = folder.command(&["check"]).envs(SECRETS).output().unwrap();
    assert!(checked.status.success() && checked.stderr.is_empty(), "{checked:?}");

    let file: toml::Table = toml::from_str(SETTINGS).unwrap();
    for (name, table) in [("name: http", &file["listeners"][0]), ("name: admin", &file["admin"])] {
        let address = format!("0.0.0.0:{}", number(name, "containerPort"));
        assert_eq!(table["address"].as_str(), Some(&*address));
    }
    let redis = file["redis"]["url"].as_str().unwrap().strip_prefix("redis://").unwrap();
    let ((name, port), service) =
        (redis.split_once(':').unwrap(), REDIS.split_once("kind: Service"));
    let has = |line: String| service.unwrap().1.contains(&line);
    assert!(has(format!("name: {name}\n")) && has(format!("port: {port}\n")));
}

#[test]
fn the_timings_leave_room_for_each_other() {
    let file: toml::Table = toml::from_str(SETTINGS).unwrap();
    let [delay, drain] =
        ["drain_delay", "drain_timeout"].map(|name| seconds(&file["server"][name]));
    let to_fail = |probe| number(probe, "periodSeconds") * number(probe, "failureThreshold");
    // After the drain: 10 s for a ledger, and 2 s each for Redis and the log.
    assert!(delay + drain + 14 < number("kind: Deployment", "terminationGracePeriodSeconds"));
    assert!(to_fail("readinessProbe") + number("readinessProbe", "periodSeconds") < delay);
    // A start may wait 15 s for an address list, and a few for Redis.
    assert!(to_fail("startupProbe") >= 30);
    assert!(to_fail("livenessProbe") > delay + drain);
    assert_eq!(number("rollingUpdate", "maxUnavailable"), 0);
    let replicas = number("kind: Deployment", "replicas");
    assert!((1..replicas - 1).contains(&number("kind: PodDisruptionBudget", "maxUnavailable")));
}

struct Balancer {
    folder: Folder,
    /// One passes connections on, as a Service does, and one requests, as an ingress does.
    addresses: [SocketAddr; 2],
    _process: tokio::process::Child,
}

impl Balancer {
    /// It tries nothing twice, so that no failure is hidden.
    fn start(pods: &[[u16; 2]]) -> Self {
        let (folder, probe) = (Folder::new(), value("readinessProbe", "path"));
        let addresses = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        let mut text = format!(
            "global\n nbthread 1\n maxconn 500\n stats socket {}\ndefaults\n retries 0\n\
             timeout connect 30s\n timeout client 30s\n timeout server 30s\n timeout check 30s\n",
            folder.path("stats").display()
        );
        for (mode, address) in ["tcp", "http"].into_iter().zip(addresses) {
            text += &format!(
                "listen {mode}\n mode {mode}\n bind {address}\n option httpchk GET {probe}\n"
            );
            for (number, [port, admin]) in pods.iter().enumerate() {
                let check = format!("check port {admin} inter 200ms fall 2 rise 1");
                text += &format!(" server pod{number} 127.0.0.1:{port} {check}\n");
            }
        }
        folder.write("haproxy.cfg", text);
        let mut command = tokio::process::Command::new(program("haproxy"));
        command.arg("-f").arg(folder.path("haproxy.cfg")).stderr(Stdio::null());
        Self { _process: command.kill_on_drop(true).spawn().unwrap(), folder, addresses }
    }

    async fn wait_until(&self, pod: usize, state: &str) {
        let has_state = |line: &&str| {
            line.contains(&format!(",pod{pod},")) && line.split(',').nth(17) == Some(state)
        };
        eventually("the balancer notices", async || {
            let Ok(mut stream) = UnixStream::connect(self.folder.path("stats")).await else {
                return false;
            };
            let mut table = String::new();
            stream.write_all(b"show stat\n").await.unwrap();
            stream.read_to_string(&mut table).await.unwrap();
            table.lines().filter(has_state).count() == 2
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs haproxy and redis-server"]
async fn a_rollout_behind_a_balancer_loses_no_request_and_no_count() {
    let (api, redis) = (Api::start().await, Redis::start("requirepass passw0rd").await);
    let pods = [(); 4].map(|()| [free_port(), free_port()]);
    let start = async |[port, admin]: [u16; 2]| {
        let folder = Folder::with_config(
            &SETTINGS
                .replace("0.0.0.0:8080", &format!("127.0.0.1:{port}"))
                .replace("0.0.0.0:9090", &format!("127.0.0.1:{admin}"))
                .replace("redis://sluicegate-redis:6379", &redis.url())
                .replace("http://api:3000", &api.url)
                .replace("[server]", "[server]\ntrusted_proxies = ['127.0.0.1']")
                .replace("[redis]", "[redis]\ntimeout = '10s'")
                .replace("\"100/min\"", "'9/day'\nkey = 'header:X-Key'"),
        );
        let mut command = folder.command(&["run"]);
        command.envs(SECRETS);
        Gateway::spawn(&folder, command).await
    };
    let (old, balancer) = ([start(pods[0]).await, start(pods[1]).await], Balancer::start(&pods));
    for (pod, state) in ["UP", "UP", "DOWN", "DOWN"].into_iter().enumerate() {
        balancer.wait_until(pod, state).await;
    }
    let (mut load, mut new) = (Load::default(), Vec::new());
    balancer.addresses.into_iter().for_each(|address| load.add_http1(address));
    load.add_http2(balancer.addresses[0]);
    for (pod, mut gateway) in (2..).zip(old) {
        load.wait_for(200).await;
        new.push(start(pods[pod]).await);
        balancer.wait_until(pod, "UP").await;
        gateway.signal(Signal::TERM);
        gateway.wait_for_log("stopping in").await;
        assert_eq!(gateway.admin("GET", value("livenessProbe", "path")).await.status, 200);
        assert!(gateway.exit_status().await.success() && !gateway.log().contains("not finished"));
        // It wrote no file, so its root may be read-only.
        assert_eq!(gateway.folder.path("").read_dir().unwrap().count(), 1);
    }
    load.wait_for(200).await;
    assert_eq!(load.end(9).await.0, api.count() as u64);
}
