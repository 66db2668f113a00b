//! `when` and `unless`.

use super::forms::{ADDRESS, Choice, Either, List, METHOD, Named, Nested, Number, Text, TextLike};
use super::keys::Identities;
use super::reader::{Read, Table, Value};
use super::setting::{Declaration, section};
use super::{addresses, client_auth};
use crate::policy::{Attribute, CertField, Condition, Matcher, PathRegex, Scheme, Source, Test};

section!(CONDITION {
    methods: List(&METHOD) => "The method is one of these.";
    ips: List(&ADDRESS) => "The client is one of these addresses.";
    scheme: Choice<Scheme>(&[("http", Scheme::Http), ("https", Scheme::Https)]) => "The client used this scheme.";
    port: List(&PORT) => "The request came to one of these ports.";
    path_regex: Text => "The path matches this regular expression.";
    headers: Named(&Text) => "Each header in `{ NAME = \"regex\" }` matches.";
    countries: List(&TextLike(&["DE"])) => "The client's address is in one of these countries, such as `DE`. It needs `[geo]`.";
    asns: List(&Either(&ASN, &TextLike(&["AS64500"]))) => "The client's address is in one of these networks, such as `64500` or `\"AS64500\"`. It needs `[geo]`.";
    fingerprints: List(&Text) => "The client's TLS handshake has one of these [JA4 fingerprints](routing.md#fingerprints).";
    header_orders: List(&TextLike(&["host,user-agent,accept"])) => "The names of the request's headers, in the order sent, are one of these, such as `host,user-agent,accept`.";
    client_certs: List(&Text) => "The client's [certificate](client-certificates.md) has one of these names. A `*` stands for any text.";
    client_cert_fields: Nested(CERT_FIELDS.section) => "Each [field](client-certificates.md#fields) of the client's certificate in `{ subject = \"regex\" }` matches.";
    plans: List(&Text) => "The client's plan is one of these.";
});
section!(CERT_FIELDS {
    subject: Text => "An expression for `client_cert:subject`.";
    issuer: Text => "An expression for `client_cert:issuer`.";
    serial: Text => "An expression for `client_cert:serial`.";
    sha1: Text => "An expression for `client_cert:sha1`.";
    sha256: Text => "An expression for `client_cert:sha256`.";
});
const PORT: Number<u16> = Number(1, u16::MAX);
const ASN: Number<u32> = Number(1, u32::MAX);

pub(super) fn read(list: Option<Value>, identities: &Identities) -> Option<Vec<Condition>> {
    Some(list?.some_items(|item| read_one(&item.table(CONDITION.section)?, identities)))
}

fn read_one(table: &Table, identities: &Identities) -> Option<Condition> {
    if !CONDITION.section.settings().any(|field| table.has(field)) {
        let fields: Vec<_> = CONDITION.section.settings().map(|field| field.name).collect();
        let help = format!("give it one of `{}`", fields.join("`, `"));
        table.mistake("this condition is empty", help);
        return None;
    }
    let mut tests = Vec::new();
    let mut add = |setting: &Declaration, attribute, read: &dyn Fn(Value) -> Option<Matcher>| {
        let matcher = table.get(setting).and_then(read);
        tests.extend(matcher.map(|matcher| Test { field: setting.name, attribute, matcher }));
    };
    add(&CONDITION.methods, Attribute::Method, &|list| {
        Some(Matcher::Methods(list.some_items(Value::method)))
    });
    add(&CONDITION.ips, Attribute::Ip, &|it| Some(Matcher::Networks(addresses::read(it).into())));
    add(&CONDITION.scheme, Attribute::Scheme, &|scheme| {
        Some(Matcher::OneOf(vec![CONDITION.scheme.form.read(scheme)?.name().into()]))
    });
    add(&CONDITION.port, Attribute::Port, &|list| {
        Some(Matcher::OneOf(list.some_items(|port| Some(PORT.read(port)?.to_string()))))
    });
    add(&CONDITION.path_regex, Attribute::Path, &|regex| {
        read_regex(regex, PathRegex::new).map(Matcher::Path)
    });
    for header in table.named(&CONDITION.headers) {
        let regex = read_regex(header, regex::bytes::Regex::new);
        if let Some((name, regex)) = header.key_as_header_name().zip(regex) {
            let attribute = Attribute::Sent(Source::Header(name));
            add(&CONDITION.headers, attribute, &|_| Some(Matcher::Regex(regex.clone())));
        }
    }
    for (setting, attribute) in [
        (&*CONDITION.fingerprints, Attribute::Fingerprint),
        (&*CONDITION.header_orders, Attribute::HeaderOrder),
        (&*CONDITION.countries, Attribute::Country),
        (&*CONDITION.asns, Attribute::Asn),
    ] {
        add(setting, attribute.clone(), &|list| {
            list.mentions().add_attribute(list.located(&attribute));
            Some(Matcher::OneOf(list.some_items(|item| read_value(item, &attribute))))
        });
    }
    let name = Attribute::ClientCert(CertField::Name);
    add(&CONDITION.client_certs, name.clone(), &|list| {
        list.mentions().add_attribute(list.located(&name));
        client_auth::read_names(list).map(Matcher::Regex)
    });
    if let Some(fields) = table.nested(&CONDITION.client_cert_fields) {
        let CERT_FIELDS { subject, issuer, serial, sha1, sha256, .. } = CERT_FIELDS;
        let given = fields.given(&[&subject, &issuer, &serial, &sha1, &sha256]);
        if given.is_empty() {
            fields.mistake("this names no field", "write `{ subject = \"regex\" }`");
        }
        for value in given {
            let Some(field) = CertField::named(value.name).map(Attribute::ClientCert) else {
                continue;
            };
            value.mentions().add_attribute(value.located(&field));
            add(&CONDITION.client_cert_fields, field, &|_| {
                read_regex(value, regex::bytes::Regex::new).map(Matcher::Regex)
            });
        }
    }
    let read_plan =
        |plan: Value| plan.text().inspect(|name| identities.note_plan(name, plan.place()));
    // The plan comes last, since it may take a token's signature to tell.
    add(&CONDITION.plans, Attribute::Plan, &|it| Some(Matcher::OneOf(it.some_items(read_plan))));
    Some(tests)
}

fn read_value(item: Value, attribute: &Attribute) -> Option<String> {
    if *attribute == Attribute::Asn && !item.is_text() {
        return Some(ASN.read(item)?.to_string());
    }
    match attribute.parse_value(&item.text()?) {
        Ok(value) => String::from_utf8(value).ok(),
        Err(help) => item.reject(format!("no request has this `{attribute}`"), help),
    }
}

pub(super) fn read_regex<T>(
    value: Value,
    compile: fn(&str) -> Result<T, regex::Error>,
) -> Option<T> {
    compile(&value.verbatim()?).map(Some).unwrap_or_else(|error| {
        // The message's last line is the cause; the others draw the expression again.
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        value.reject("this is not a regular expression", cause)
    })
}
