//! `import nginx`.

mod client_certs;
mod command;
mod differential;
mod edges;
mod keep;
mod pair;
mod speeds;
