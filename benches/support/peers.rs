//! What it takes to run nginx and HAProxy beside Sluicegate.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustls::pki_types::CertificateDer;

use crate::{Result, process};

/// Holds the certificate and then its key.
pub(crate) const IDENTITY: &str = "identity.pem";

/// The path of the configuration follows each of these.
pub(crate) const NGINX_ARGUMENTS: &[&str] = &["-e", "stderr", "-p", ".", "-c"];
pub(crate) const HAPROXY_ARGUMENTS: &[&str] = &["-db", "-f"];
pub(crate) const SLUICEGATE_ARGUMENTS: &[&str] = &["run", "-c"];

pub(crate) fn write_identity(folder: &Path) -> Result<CertificateDer<'static>> {
    // rcgen's default is P-384, which few sites use and OpenSSL signs with far more slowly.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?.self_signed(&key)?;
    fs::write(folder.join(IDENTITY), certificate.pem() + &key.serialize_pem())?;
    Ok(certificate.der().clone())
}

pub(crate) fn version(program: &Path) -> Result<String> {
    let banner = process::output(Command::new(program).arg("-v"))?;
    let mut numbers = banner.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    Ok(numbers.find(|number| number.contains('.')).unwrap_or_default().into())
}

/// Names every path that would otherwise be one that only root can write to.
pub(crate) fn nginx_around(name: &str, connections: usize, http: &str) -> String {
    let descriptors = connections + 64;
    format!(
        r#"
daemon off;
worker_processes 1;
worker_rlimit_nofile {descriptors};
pid {name}.pid;
error_log stderr error;
events {{
    worker_connections {connections};
}}
http {{
    access_log off;
    server_tokens off;
    keepalive_requests 100000000;
    client_body_temp_path {name}-temp;
    proxy_temp_path {name}-temp;
    fastcgi_temp_path {name}-temp;
    scgi_temp_path {name}-temp;
    uwsgi_temp_path {name}-temp;
{http}
}}
"#
    )
}
