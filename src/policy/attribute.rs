//! What can be asked of a request. Keys, conditions, placeholders and log fields all use these.

use std::borrow::Cow;
use std::fmt;

use super::path::Reading;
use super::source::Values;
use super::{CertField, Fingerprint, PathPattern, Request, Source, geo, header_order, host, jwt};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Attribute {
    Ip,
    ForwardedFor,
    Global,
    Route,
    Host,
    Method,
    Path,
    Uri,
    Scheme,
    Port,
    TlsVersion,
    TlsServerName,
    ClientCert(CertField),
    Fingerprint,
    HeaderOrder,
    Asn,
    Country,
    RequestId,
    Consumer,
    Plan,
    Sent(Source),
    Param(String),
    Jwt(String),
    Json(String),
    Form(String),
}

/// The first name of each is part of the stored formats, through a limit's identity.
static PLAIN: [(&str, Attribute); 21] = [
    ("ip", Attribute::Ip),
    ("client_ip", Attribute::Ip),
    ("forwarded_for", Attribute::ForwardedFor),
    ("global", Attribute::Global),
    ("route", Attribute::Route),
    ("host", Attribute::Host),
    ("method", Attribute::Method),
    ("path", Attribute::Path),
    ("uri", Attribute::Uri),
    ("scheme", Attribute::Scheme),
    ("port", Attribute::Port),
    ("tls_version", Attribute::TlsVersion),
    ("tls_server_name", Attribute::TlsServerName),
    ("client_cert", Attribute::ClientCert(CertField::Name)),
    ("fingerprint", Attribute::Fingerprint),
    ("header_order", Attribute::HeaderOrder),
    ("asn", Attribute::Asn),
    ("country", Attribute::Country),
    ("request_id", Attribute::RequestId),
    ("consumer", Attribute::Consumer),
    ("plan", Attribute::Plan),
];
const WITH_NAME: [&str; 8] = [
    "client_cert:subject",
    "header:NAME",
    "query:NAME",
    "cookie:NAME",
    "param:NAME",
    "jwt:CLAIM",
    "json:FIELD",
    "form:FIELD",
];

/// A request, with the name and the pattern of its route once that is known.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'s, 'a> {
    pub(crate) request: &'s Request<'a>,
    pub(crate) route: Option<(&'s str, &'s PathPattern)>,
}

impl Attribute {
    /// Those that say what kind of client it is, and where.
    pub(crate) const OF_CLIENT: [Self; 4] =
        [Self::Fingerprint, Self::HeaderOrder, Self::Asn, Self::Country];

    /// `kind` is in lower case, and `name` is what follows its colon.
    pub(crate) fn parse(kind: &str, name: &str) -> Option<Self> {
        Some(match kind {
            _ if name.is_empty() => PLAIN.iter().find(|(known, _)| *known == kind)?.1.clone(),
            "client_cert" => Self::ClientCert(CertField::named(name)?),
            "header" => Self::Sent(Source::Header(name.parse().ok()?)),
            "query" => Self::Sent(Source::Query(name.into())),
            "cookie" => Self::Sent(Source::Cookie(name.into())),
            "param" => Self::Param(name.into()),
            "jwt" => Self::Jwt(name.into()),
            "json" => Self::Json(name.into()),
            "form" => Self::Form(name.into()),
            _ => return None,
        })
    }

    /// How those that `fits` accepts are written, for a message.
    pub(crate) fn names(fits: fn(&Self) -> bool) -> impl Iterator<Item = &'static str> {
        PLAIN.iter().map(|(name, _)| *name).chain(WITH_NAME).filter(move |text| {
            let (kind, name) = text.split_once(':').unwrap_or((text, ""));
            Self::parse(kind, name).is_some_and(|it| fits(&it))
        })
    }

    /// A value that someone wrote, as a request would have it. The error says what to write.
    pub(crate) fn parse_value(&self, text: &str) -> Result<Vec<u8>, &'static str> {
        match self {
            Self::Fingerprint => Fingerprint::parse(text.as_bytes())
                .map(|it| it.as_bytes().into())
                .ok_or("write a whole JA4, such as `t13d1516h2_8daaf6152771_e5627efa2ab1`"),
            Self::HeaderOrder => header_order::parse(text)
                .ok_or("write up to 1024 bytes of header names, such as `host,user-agent,accept`"),
            Self::Asn => geo::parse_asn(text)
                .map(|asn| asn.to_string().into())
                .ok_or("write a network's number, such as `64500` or `AS64500`"),
            Self::Country => match geo::parse_country(text) {
                Some([b'U', b'K']) => Err("the United Kingdom's code is `GB`"),
                code => code.map(Vec::from).ok_or("write a code of two letters, such as `DE`"),
            },
            _ => Ok(text.into()),
        }
    }

    /// No two requests have one id, and a query may hold secrets, which a key's label would show.
    /// A client writes most of `forwarded_for` itself.
    pub(crate) fn can_be_key(&self) -> bool {
        !matches!(self, Self::RequestId | Self::Uri | Self::ForwardedFor)
    }

    pub(crate) fn can_be_placeholder(&self) -> bool {
        *self != Self::Global && !self.is_in_body()
    }

    /// Whether many clients have the same value.
    pub(crate) fn is_aggregate(&self) -> bool {
        use Attribute::*;
        matches!(self, Global | Route | Host | Method | Path | Scheme | Port | Plan)
            || matches!(self, ClientCert(CertField::Issuer | CertField::Verify))
            || matches!(
                self,
                TlsVersion | TlsServerName | Fingerprint | HeaderOrder | Asn | Country
            )
    }

    /// Whether a client can make up new values, each with an allowance of its own.
    pub(crate) fn is_client_chosen(&self) -> bool {
        use Attribute::*;
        matches!(self, Sent(_) | Param(_) | Path | Host | TlsServerName | Fingerprint | HeaderOrder)
            || self.is_in_body()
    }

    /// Whether its value is a client's own text, which `normalize` applies to.
    pub(crate) fn is_text(&self) -> bool {
        matches!(self, Self::Sent(_) | Self::Param(_) | Self::Jwt(_)) || self.is_in_body()
    }

    pub(crate) fn is_in_body(&self) -> bool {
        matches!(self, Self::Json(_) | Self::Form(_))
    }

    pub(crate) fn needs_identity(&self) -> bool {
        matches!(self, Self::Consumer | Self::Plan | Self::Jwt(_))
    }

    pub(crate) fn can_be_missing(&self) -> bool {
        self.is_text()
            || matches!(self, Self::Consumer | Self::TlsVersion | Self::TlsServerName)
            || matches!(self, Self::ClientCert(_))
            || Self::OF_CLIENT.contains(self)
    }

    pub(crate) fn header(&self) -> Option<&http::HeaderName> {
        if let Self::Sent(source) = self { source.header() } else { None }
    }

    /// Each value as it was sent. Only a key reads the body, so its fields have none here.
    pub(super) fn values<'s>(&self, scope: Scope<'s, '_>) -> Values<'s> {
        match self.header() {
            Some(name) => host::header_lines(scope.request.head, name).map(Cow::from).collect(),
            None => self.value(scope).into_iter().collect(),
        }
    }

    /// The first of them.
    pub(crate) fn value<'s>(
        &self,
        Scope { request, route }: Scope<'s, '_>,
    ) -> Option<Cow<'s, [u8]>> {
        let (head, tls) = (request.head, request.peer.tls.as_deref());
        let text: Cow<str> = match self {
            Self::Ip if request.client == request.peer.address => (*request.peer.text).into(),
            Self::Ip => request.client.to_string().into(),
            Self::ForwardedFor => {
                let lines = head.headers.get_all("x-forwarded-for").iter().map(|it| it.as_bytes());
                let client = request.client.to_string();
                let hops = lines.filter(|line| !line.is_empty()).chain([client.as_bytes()]);
                return Some(Vec::from_iter(hops).join(&b", "[..]).into());
            }
            Self::Global => "".into(),
            Self::Route => route?.0.into(),
            Self::Host => (*request.host).into(),
            Self::Method => head.method.as_str().into(),
            Self::Path => (*request.path.raw).into(),
            Self::Uri => match head.uri.query() {
                Some(query) => format!("{}?{query}", request.path.raw).into(),
                None => (*request.path.raw).into(),
            },
            Self::Scheme => request.scheme.name().into(),
            Self::Port => request.peer.local_port.to_string().into(),
            Self::TlsVersion => tls?.version.into(),
            Self::TlsServerName => tls?.server_name.as_deref()?.into(),
            Self::ClientCert(field) => {
                field.of(request.peer.client_cert.as_deref(), tls.is_some())?
            }
            Self::Fingerprint => return request.fingerprint(),
            Self::HeaderOrder => return request.header_order(),
            Self::Asn => return request.asn(),
            Self::Country => return request.country(),
            Self::RequestId => request.id().into(),
            Self::Consumer => request.consumer()?.into(),
            Self::Plan => request.plan().into(),
            Self::Sent(Source::Header(name)) => {
                return host::header_lines(head, name).next().map(Cow::from);
            }
            Self::Sent(source) => return source.values(head).ok()?.into_iter().next(),
            Self::Param(name) => {
                let range =
                    route?.1.param(name, request.path.as_read(Reading::Plain), Reading::Plain);
                request.path.raw_part(range?).into()
            }
            Self::Jwt(claim) => jwt::claim_text(request.identity().ok()?.claims.as_ref()?, claim)?,
            Self::Json(_) | Self::Form(_) => return None,
        };
        Some(match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        })
    }
}

/// As it is written in the configuration.
impl fmt::Display for Attribute {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sent(source) => source.fmt(out),
            Self::ClientCert(field) => {
                let named = CertField::NAMED.iter().find(|(_, it)| it == field);
                out.write_str("client_cert")?;
                named.map_or(Ok(()), |(name, _)| write!(out, ":{name}"))
            }
            Self::Param(name) => write!(out, "param:{name}"),
            Self::Jwt(claim) => write!(out, "jwt:{claim}"),
            Self::Json(field) => write!(out, "json:{field}"),
            Self::Form(field) => write!(out, "form:{field}"),
            _ => {
                out.write_str(PLAIN.iter().find(|(_, it)| it == self).map_or("", |(name, _)| name))
            }
        }
    }
}
