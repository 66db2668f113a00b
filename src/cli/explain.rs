//! `sluicegate explain`.

use std::fs;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, Method, Uri};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::config::{NameSource, Origin, Report};
use crate::gateway::tls::read_cert;
use crate::policy::{Approval, Attribute, ClientCert, ConnectionInfo, Scheme, Stated};
use crate::tools::explain;
use crate::tools::terminal::printable;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = super::arguments::DEFAULT_FILE)]
    config: PathBuf,
    /// The request's method [default: GET, or POST with a body]
    #[arg(short = 'X', long = "request", visible_alias = "method", value_parser = super::arguments::parse_method)]
    method: Option<Method>,
    /// A header, such as 'X-Api-Key: abc'. May be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// The request's body, for `json:` and `form:` keys. @FILE reads it, and @- standard input
    #[arg(short, long, value_name = "BODY")]
    data: Option<String>,
    /// The address that the connection comes from
    #[arg(long, value_name = "ADDR", default_value = "203.0.113.1")]
    ip: IpAddr,
    /// The JA4 fingerprint of the client's TLS handshake
    #[arg(long, value_name = "JA4")]
    fingerprint: Option<String>,
    /// The names of its headers, joined by commas [default: Host, then those given with -H]
    #[arg(long, value_name = "NAMES")]
    header_order: Option<String>,
    /// The number of the client's network [default: from the [geo] databases]
    #[arg(long, value_name = "NUMBER")]
    asn: Option<String>,
    /// The client's country, such as DE [default: from the [geo] databases]
    #[arg(long, value_name = "CODE")]
    country: Option<String>,
    /// The name in the client's certificate, or @FILE for a PEM file. It is taken as verified
    #[arg(long, value_name = "NAME")]
    client_cert: Option<String>,
    /// The consumer that the route's auth service would name. The service is not asked
    #[arg(long, value_name = "NAME")]
    consumer: Option<Box<str>>,
    /// The plan that it would name
    #[arg(long, value_name = "NAME")]
    plan: Option<Box<str>>,
    /// Such as https://api.example.com/v1/items, or only a path. Nothing is sent to it
    url: String,
}

pub(super) fn run(arguments: Arguments) -> ExitCode {
    // clap would quote a value that it refuses, and these may hold secrets.
    let read = request(&arguments)
        .and_then(|request| Ok((request, body(&arguments)?, stated(&arguments)?)));
    let ((head, scheme), body, stated) = match read {
        Ok(request) => request,
        Err(help) => {
            super::output::complain(&help);
            return super::arguments::WRONG_ARGUMENTS.into();
        }
    };
    let report = Report::for_advice(None);
    let Some(config) = super::output::load(&Origin::File(arguments.config), &report) else {
        return ExitCode::FAILURE;
    };
    let authority = arguments.url.split_once("://").map_or(&*arguments.url, |(_, rest)| rest);
    let authority = authority.split(['/', '?', '#']).next().unwrap_or_default();
    let mut peer =
        ConnectionInfo::new(arguments.ip, scheme, config.port_for(scheme, authority.as_bytes()));
    peer.dialect = config.dialect_on(peer.local_port);
    peer.stated = Some(Box::new(stated));
    let listeners = config.listeners.iter().filter(|_| scheme == Scheme::Https);
    let on_port = listeners.filter(|it| it.address.value.port() == peer.local_port);
    let asked = on_port.filter_map(|it| it.client_auth.as_ref()).next();
    let source = asked.map(|asked| asked.name).unwrap_or_default();
    match arguments.client_cert.as_deref().map(|text| client_cert(text, source)).transpose() {
        Ok(cert) => peer.client_cert = cert.map(Box::new),
        Err(help) => {
            super::output::complain(&help);
            return super::arguments::WRONG_ARGUMENTS.into();
        }
    }

    let (consumer, plan) = (arguments.consumer, arguments.plan);
    let supposed = Approval { consumer, plan, ..Approval::default() };
    let mut sections = explain::of(&config, &head, &peer, body.as_bytes(), supposed);
    if peer.client_cert.is_none() && asked.is_some_and(|asked| asked.is_required) {
        let note = "without --client-cert the handshake fails, as the listener requires one";
        sections.push(("Note", vec![note.into()]));
    }
    let absent = report.absent();
    if !absent.is_empty() {
        sections.push(("Note", vec![format!("absent here, and left out: {}", absent.join(", "))]));
    }
    super::output::print(|out| write(out, &sections))
}

fn request(arguments: &Arguments) -> Result<(Parts, Scheme), String> {
    const URL_HELP: &str =
        "write a URL such as https://api.example.com/v1/items, with its spaces percent-encoded";
    let url: Uri = match arguments.url.trim() {
        path if path.starts_with('/') => format!("http://localhost{path}").parse(),
        url if url.split('?').next().is_some_and(|start| start.contains("://")) => url.parse(),
        bare => format!("http://{bare}").parse(),
    }
    .map_err(|_| URL_HELP)?;
    let scheme = url.scheme_str().and_then(Scheme::named).ok_or(URL_HELP)?;

    let (mut head, ()) = http::Request::new(()).into_parts();
    let usual = if arguments.data.is_some() { Method::POST } else { Method::GET };
    head.method = arguments.method.clone().unwrap_or(usual);
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{}{query}", url.path()).parse().map_err(|_| URL_HELP)?;
    for (index, line) in arguments.headers.iter().enumerate() {
        let added = super::arguments::parse_header(line)
            .and_then(|(name, value)| head.headers.try_append(name, value).ok());
        added.ok_or(format!("header number {} is not of the form 'Name: value'", index + 1))?;
    }
    if !head.headers.contains_key(HOST) {
        let host = url.authority().and_then(|it| it.as_str().rsplit('@').next()?.parse().ok());
        // Clients send it first.
        let mut headers = HeaderMap::from_iter([(HOST, host.ok_or(URL_HELP)?)]);
        for (name, value) in &head.headers {
            headers.try_append(name, value.clone()).map_err(|_| "there are too many headers")?;
        }
        head.headers = headers;
    }
    Ok((head, scheme))
}

fn stated(arguments: &Arguments) -> Result<Stated, String> {
    let read = |attribute: Attribute, text: &Option<String>| {
        let value = text.as_ref().map(|text| attribute.parse_value(text.trim())).transpose();
        value.map_err(|help| format!("no request has this `{attribute}`: {help}"))
    };
    Ok(Stated {
        fingerprint: read(Attribute::Fingerprint, &arguments.fingerprint)?,
        header_order: read(Attribute::HeaderOrder, &arguments.header_order)?,
        asn: read(Attribute::Asn, &arguments.asn)?,
        country: read(Attribute::Country, &arguments.country)?,
        passes_client_auth: false,
    })
}

fn client_cert(text: &str, source: NameSource) -> Result<ClientCert, &'static str> {
    match text.trim().strip_prefix('@') {
        Some(file) => (CertificateDer::from_pem_file(file).ok())
            .and_then(|der| read_cert(&der, source))
            .ok_or("the file after `--client-cert @` cannot be read as a PEM certificate"),
        None if text.trim().is_empty() => Err("no certificate has an empty name"),
        None => Ok(ClientCert { name: text.trim().into(), ..ClientCert::default() }),
    }
}

/// Like curl, it drops a file's line breaks.
fn body(arguments: &Arguments) -> Result<String, String> {
    let data = arguments.data.as_deref().unwrap_or_default();
    let text = match data.strip_prefix('@') {
        None => return Ok(data.into()),
        Some("-") => io::read_to_string(io::stdin()),
        Some(file) => fs::read_to_string(file),
    };
    let text = text.map_err(|error| format!("cannot read the file after `-d @`: {error}"))?;
    Ok(text.replace(['\r', '\n'], ""))
}

fn write(out: &mut dyn Write, sections: &[explain::Section]) -> io::Result<()> {
    let bold = super::output::palette().bold;
    for (index, (label, lines)) in sections.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        let labels = std::iter::once(*label).chain(std::iter::repeat(""));
        for (label, line) in labels.zip(lines) {
            writeln!(out, "{bold}{label:<10}{bold:#}{}", printable(line, 400))?;
        }
    }
    Ok(())
}
