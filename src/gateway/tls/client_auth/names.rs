//! The names in a certificate, as text that is safe in a header, a key or a log.

use std::fmt::Write;

use aws_lc_rs::digest::{SHA256, digest};
use x509_parser::asn1_rs::{Any, FromDer, Tag, ToDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use crate::config::NameSource;
use crate::policy::ClientCert;

/// The access log keeps this much of a text.
const LONGEST_NAME: usize = 512;

/// As OpenSSL, and so nginx, writes them.
const SHORT_NAMES: [(&str, &str); 25] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "street"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "title"),
    ("2.5.4.13", "description"),
    ("2.5.4.15", "businessCategory"),
    ("2.5.4.17", "postalCode"),
    ("2.5.4.41", "name"),
    ("2.5.4.42", "GN"),
    ("2.5.4.43", "initials"),
    ("2.5.4.46", "dnQualifier"),
    ("2.5.4.65", "pseudonym"),
    ("2.5.4.97", "organizationIdentifier"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.3.6.1.4.1.311.60.2.1.1", "jurisdictionL"),
    ("1.3.6.1.4.1.311.60.2.1.2", "jurisdictionST"),
    ("1.3.6.1.4.1.311.60.2.1.3", "jurisdictionC"),
];

/// What a certificate says. It verifies nothing.
pub(crate) fn read_cert(der: &[u8], source: NameSource) -> Option<ClientCert> {
    let (_, cert) = X509Certificate::from_der(der).ok()?;
    let name = name(&cert, source).map(|name| printable(&name));
    let name = name.filter(|name| (1..=LONGEST_NAME).contains(&name.len()));
    Some(ClientCert {
        name: name.unwrap_or_else(|| format!("sha256:{}", hex::encode(digest(&SHA256, der)))),
        subject: distinguished(cert.subject()),
        issuer: distinguished(cert.issuer()),
        serial: hex::encode_upper(cert.serial.to_bytes_be()),
        der: der.into(),
        authorities: None,
    })
}

fn name(cert: &X509Certificate, source: NameSource) -> Option<Vec<u8>> {
    use NameSource::{Auto, CommonName, Dns, Email, Uri};
    // Of several, the last is the most specific.
    let common = cert.subject().iter_common_name().last().and_then(|it| text(it.attr_value()));
    let alternative = || {
        let listed = &cert.subject_alternative_name().ok()??.value.general_names;
        listed.iter().find_map(|name| match (name, source) {
            (GeneralName::DNSName(name), Auto | Dns)
            | (GeneralName::URI(name), Auto | Uri)
            | (GeneralName::RFC822Name(name), Auto | Email) => Some(name.as_bytes().into()),
            _ => None,
        })
    };
    common.filter(|it| !it.is_empty() && matches!(source, Auto | CommonName)).or_else(alternative)
}

/// In UTF-8, though a string that claims to be that may not be. None for what is no string.
fn text(value: &Any) -> Option<Vec<u8>> {
    let width = match value.tag() {
        Tag::Utf8String => return Some(value.data.into()),
        Tag::PrintableString | Tag::Ia5String | Tag::T61String => 1,
        Tag::NumericString | Tag::VisibleString => 1,
        Tag::BmpString => 2,
        Tag::UniversalString => 4,
        _ => return None,
    };
    let sign = |bytes: &[u8]| {
        let code = bytes.iter().fold(0, |code, byte| code << 8 | u32::from(*byte));
        char::from_u32(code).filter(|_| bytes.len() == width)
    };
    value.data.chunks(width).map(sign).collect::<Option<String>>().map(String::into_bytes)
}

/// Percent-encodes whatever a reader might drop or act on, so that no name passes for another.
fn printable(name: &[u8]) -> String {
    let (mut out, mut position) = (String::new(), 0);
    let encode = |out: &mut String, bytes: &[u8]| {
        bytes.iter().for_each(|byte| _ = write!(out, "%{byte:02X}"));
    };
    for chunk in name.utf8_chunks() {
        for sign in chunk.valid().chars() {
            let is_at_an_end = position == 0 || position + sign.len_utf8() == name.len();
            position += sign.len_utf8();
            match sign.is_control() || sign == '%' || (sign.is_whitespace() && is_at_an_end) {
                true => encode(&mut out, sign.encode_utf8(&mut [0; 4]).as_bytes()),
                false => out.push(sign),
            }
        }
        encode(&mut out, chunk.invalid());
        position += chunk.invalid().len();
    }
    out
}

/// As in RFC 2253, all in printable ASCII.
fn distinguished(name: &X509Name) -> String {
    let joined = |mut parts: Vec<String>, separator| {
        parts.reverse();
        parts.join(separator)
    };
    joined(name.iter().map(|set| joined(set.iter().map(pair).collect(), "+")).collect(), ",")
}

fn pair(attribute: &AttributeTypeAndValue) -> String {
    let (id, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let short = SHORT_NAMES.iter().find(|(known, _)| *known == id).map(|(_, short)| *short);
    let mut out = format!("{}=", short.unwrap_or(&id));
    let Some(text) = short.and_then(|_| text(value)) else {
        return format!("{out}#{}", hex::encode_upper(value.to_der_vec().unwrap_or_default()));
    };
    for (position, byte) in text.iter().enumerate() {
        let is_special = b",+\"\\<>;".contains(byte)
            || (position == 0 && b"# ".contains(byte))
            || (position + 1 == text.len() && *byte == b' ');
        match byte {
            _ if is_special => out.extend(['\\', char::from(*byte)]),
            b' '..=b'~' => out.push(char::from(*byte)),
            _ => _ = write!(out, "\\{byte:02X}"),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, KeyPair, SanType};

    use super::*;

    fn made(common: Option<DnValue>, alternatives: Vec<SanType>) -> Vec<u8> {
        let mut params = CertificateParams::default();
        (params.distinguished_name, params.subject_alt_names) =
            (DistinguishedName::new(), alternatives);
        common.into_iter().for_each(|it| params.distinguished_name.push(DnType::CommonName, it));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().to_vec()
    }

    #[test]
    fn the_name_is_the_common_name_or_else_the_first_alternative_or_else_the_digest() {
        let others = vec![
            SanType::IpAddress([192, 0, 2, 1].into()),
            SanType::URI("spiffe://x.test/job".try_into().unwrap()),
            SanType::DnsName("a.x.test".try_into().unwrap()),
            SanType::DnsName("b.x.test".try_into().unwrap()),
            SanType::Rfc822Name("a@x.test".try_into().unwrap()),
        ];
        let (full, unnamed) = (made(Some("Acme Ltd".into()), others.clone()), made(None, others));
        for (der, source, name) in [
            (&full, NameSource::Auto, "Acme Ltd"),
            (&full, NameSource::CommonName, "Acme Ltd"),
            (&full, NameSource::Dns, "a.x.test"),
            (&full, NameSource::Uri, "spiffe://x.test/job"),
            (&full, NameSource::Email, "a@x.test"),
            (&unnamed, NameSource::Auto, "spiffe://x.test/job"),
        ] {
            assert_eq!(read_cert(der, source).unwrap().name, name);
        }
        let long = made(Some("x".repeat(LONGEST_NAME + 1).into()), Vec::new());
        for der in [unnamed, long] {
            let name = read_cert(&der, NameSource::CommonName).unwrap().name;
            assert_eq!(name, format!("sha256:{}", hex::encode(digest(&SHA256, &der))));
        }
    }

    #[test]
    fn odd_bytes_stay_text_and_no_name_passes_for_another() {
        let wide = DnValue::BmpString("Jürgen".try_into().unwrap());
        for (common, name, subject) in [
            ("admin\0x".into(), "admin%00x", r"CN=admin\00x"),
            ("admin%00x".into(), "admin%2500x", "CN=admin%00x"),
            ("a\r\nb: c".into(), "a%0D%0Ab: c", r"CN=a\0D\0Ab: c"),
            (" admin ".into(), "%20admin%20", r"CN=\ admin\ "),
            ("x,O=Acme".into(), "x,O=Acme", r"CN=x\,O=Acme"),
            ("Jürgen".into(), "Jürgen", r"CN=J\C3\BCrgen"),
            (wide, "Jürgen", r"CN=J\C3\BCrgen"),
        ] {
            let cert = read_cert(&made(Some(common), Vec::new()), NameSource::Auto).unwrap();
            assert_eq!((&*cert.name, &*cert.subject), (name, subject));
        }
        assert_eq!(printable(b"a\xff "), "a%FF%20");
    }

    #[test]
    fn a_damaged_certificate_gives_printable_names_or_none() {
        let der = made(Some("acme".into()), vec![SanType::DnsName("a.test".try_into().unwrap())]);
        for (position, byte) in (0..der.len()).flat_map(|at| [0, 0x1e, 0xff].map(|it| (at, it))) {
            let mut damaged = der.clone();
            damaged[position] = byte;
            let Some(cert) = read_cert(&damaged, NameSource::Auto) else { continue };
            let all = cert.name + &cert.subject + &cert.issuer;
            assert!(!all.contains(char::is_control), "{all:?}");
        }
    }
}
