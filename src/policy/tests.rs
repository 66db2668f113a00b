use std::net::Ipv4Addr;

use http::Version;
use http::request::{Builder, Parts};

use super::*;
use crate::tools::fuzz::load;

/// With one route, under one limit that has these settings.
fn policy(limit: &str) -> Policy {
    let text = format!(
        "listeners.address = ':0'\nroutes = {{ respond = {{}}, limits = 'a' }}\n\
         [limits.a]\nrate = '1/s'\n{limit}"
    );
    load(&text).policy
}

fn head(request: Builder) -> Parts {
    request.body(()).unwrap().into_parts().0
}

#[test]
fn a_limit_on_the_host_header_holds_on_http2_too() {
    let policy = policy("key = 'header:Host'\nwhen.headers.Host = '^a[.]'");
    let peer = ConnectionInfo::new(Ipv4Addr::LOCALHOST.into(), Scheme::Http, 80);
    let keys = |head: Parts| -> Vec<_> {
        let claims = policy.resolve(&head, &peer).unwrap().all_claims(&[]).unwrap();
        claims.iter().map(|claim| claim.key).collect()
    };
    let http2 = |url| head(Builder::new().version(Version::HTTP_2).uri(url));

    let on_http1 = keys(head(Builder::new().header("host", "a.example")));
    assert_eq!(on_http1.len(), 1);
    assert_eq!(keys(http2("http://a.example/")), on_http1);
    assert_eq!(keys(http2("http://b.example/")), []);
}

#[test]
fn an_ipv4_network_in_ipv6_form_is_not_taken_for_one_key() {
    let policy = policy("");
    let key = |text: &str| {
        let subjects = policy.subjects(&policy.limits[0], &[text.into()], None, (None, None));
        subjects.map(|subjects| subjects[0].key)
    };
    assert_eq!(key("::ffff:192.0.2.7"), Ok(key("192.0.2.7").unwrap()));
    assert!(key("::ffff:192.0.2.0/120").unwrap_err().contains("many keys"));
}
