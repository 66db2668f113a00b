//! `[admin]`.

use std::net::SocketAddr;

use super::forms::{Choice, Either, List, Nested, Text, TextLike};
use super::listeners::{CERTIFICATE, ListenerTls, read_tls};
use super::reader::{Table, Value};
use super::setting::section;
use super::{Listener, Located, parse_address};
use crate::policy::key_digest;

section!(ADMIN {
    address: TextLike(&["127.0.0.1:9090"]), required("`address = \"127.0.0.1:9090\"`") => "An IP address and a port, such as `127.0.0.1:9090`.";
    token: Text => "A bearer token, in ASCII without spaces. It is required unless the address is loopback.";
    tls: Either(&SELF_SIGNED, &List(&Nested(CERTIFICATE.section))) => "`\"self-signed\"`, or certificates as for a listener. With it, the admin listener speaks only HTTPS.";
});
const SELF_SIGNED: Choice<()> = Choice(&[("self-signed", ())]);

#[derive(Clone)]
pub(crate) struct Admin {
    pub(crate) address: Located<SocketAddr>,
    /// The token's SHA-256, so that comparing takes the same time whatever is sent.
    pub(crate) token: Option<[u8; 32]>,
    pub(crate) tls: Option<ListenerTls>,
}

pub(super) fn read(table: &Table, listeners: &[Listener]) -> Option<Admin> {
    let token = table.get(&ADMIN.token);
    let digest = token.and_then(read_token);
    let tls = table.get(&ADMIN.tls).and_then(|value| match read_tls(value)? {
        ListenerTls::Acme => {
            let help = "write `\"self-signed\"`, or name a certificate's files";
            value.reject("no certificate is ordered for the admin listener", help)
        }
        tls => Some(tls),
    });
    let given = table.get(&ADMIN.address)?;
    let help = "write an IP address and a port, such as `127.0.0.1:9090`";
    let address = given.parsed("an address to listen on", help, parse_address)?;
    if token.is_none() && !address.ip().to_canonical().is_loopback() {
        let cause = "other machines can reach this address, and no `token` guards it";
        given.mistake(cause, "add `token = \"${ADMIN_TOKEN}\"`, or listen on `127.0.0.1`");
    }
    if address.port() != 0
        && listeners.iter().any(|other| other.address.value.tcp() == Some(address))
    {
        given.mistake(format!("a listener has the address {address} too"), "use another port");
    }
    Some(Admin { address: given.located(address), token: digest, tls })
}

fn read_token(value: Value) -> Option<[u8; 32]> {
    let token = value.text()?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let help = "use ASCII without spaces, such as the output of `openssl rand -hex 32`";
        return value.reject("this token cannot be sent in a header", help);
    }
    Some(key_digest(token.as_bytes()))
}
