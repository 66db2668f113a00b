//! `import nginx`.
