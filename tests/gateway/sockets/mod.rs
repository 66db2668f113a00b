//! Where the gateway listens, and how its sockets pass from one process to the next.

mod admin_tls;
mod balancers;
mod kubernetes;
mod load;
mod processes;
mod systemd;
mod unix;
mod upgrades;

/// Of a setting that is written in seconds.
fn seconds(setting: &toml::Value) -> u64 {
    setting.as_str().unwrap().strip_suffix('s').unwrap().parse().unwrap()
}
