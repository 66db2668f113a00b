//! What `sluicegate demo` puts behind the gateway, and in front of it.

pub(crate) mod sample_api;
pub(crate) mod traffic;

pub(crate) const FOR_DASHBOARD: &str = include_str!("dashboard.toml");
