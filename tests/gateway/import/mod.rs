//! `import nginx`.

mod client_certs;
mod command;
mod differential;
mod pair;
mod speeds;
