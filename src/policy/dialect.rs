//! How another proxy describes the request that it wants a decision on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// Traefik's ForwardAuth and Caddy's `forward_auth`.
    ForwardAuth,
    /// `auth_request`, which knows no refusal but 401 and 403.
    Nginx,
    /// HTTP ext_authz, which sends the request's own head.
    Envoy,
}
