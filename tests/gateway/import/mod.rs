//! `import nginx`.

mod command;
mod differential;
mod pair;
