//! NTLM and Negotiate sign in a connection, not a request. Such connections are never shared.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::{Rc, Weak};

use http::StatusCode;

use super::pool::Pool;
use crate::http::response::Response;
use crate::http::tokens;

const SCHEMES: [&[u8]; 4] = [b"ntlm", b"negotiate", b"nego2", b"kerberos"];
/// For one client connection. Past this, the oldest is closed and its client signs in again.
const MAX_BINDINGS: usize = 256;

/// The private pools of one client connection. They close with it.
#[derive(Default)]
pub(crate) struct Bindings(RefCell<Vec<Binding>>);

struct Binding {
    client: IpAddr,
    /// It owns the private pool, and so ends it when that is idle or the server is gone.
    shared: Weak<Pool>,
    private: Weak<Pool>,
}

impl Drop for Binding {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade() {
            shared.close_private(&self.private);
        }
    }
}

/// Whose request it is. The address counts too, as a proxy's connection carries many clients.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub(crate) bindings: &'a Bindings,
    pub(crate) client: IpAddr,
}

impl Owner<'_> {
    pub(super) fn has_bindings(self) -> bool {
        !self.bindings.0.borrow().is_empty()
    }

    /// Its private pool for the server of `shared`, if it has one.
    pub(super) fn pool(self, shared: &Rc<Pool>) -> Option<Rc<Pool>> {
        let all = self.bindings.0.borrow();
        all.iter().filter(|one| self.owns(one, shared)).find_map(|one| one.private.upgrade())
    }

    pub(super) fn bind(self, shared: &Rc<Pool>) -> Rc<Pool> {
        self.pool(shared).unwrap_or_else(|| {
            let (private, mut all) = (shared.open_private(), self.bindings.0.borrow_mut());
            all.retain(|one| one.private.strong_count() > 0);
            if all.len() == MAX_BINDINGS {
                all.remove(0);
            }
            let (client, shared) = (self.client, Rc::downgrade(shared));
            all.push(Binding { client, shared, private: Rc::downgrade(&private) });
            private
        })
    }

    pub(super) fn unbind(self, shared: &Rc<Pool>) {
        self.bindings.0.borrow_mut().retain(|one| !self.owns(one, shared));
    }

    fn owns(self, binding: &Binding, shared: &Rc<Pool>) -> bool {
        binding.client == self.client && binding.shared.as_ptr() == Rc::as_ptr(shared)
    }
}

pub(super) fn is_challenge(response: &Response<()>) -> bool {
    response.status == StatusCode::UNAUTHORIZED
        && response.fields.get_all("www-authenticate").any(names_scheme)
}

/// It errs towards yes, which costs only a connection.
pub(super) fn names_scheme(value: &[u8]) -> bool {
    tokens(value).any(|item| {
        let start = |scheme: &[u8]| item.get(..scheme.len()).unwrap_or_default();
        SCHEMES.iter().any(|scheme| start(scheme).eq_ignore_ascii_case(scheme))
    })
}
