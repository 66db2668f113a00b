//! `sluicegate health`.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use crate::config::{Admin, ListenAddress, Origin, Report};
use crate::http::Stream;
use crate::tools::unverified_tls;

const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: u64 = 4096;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The configuration file that the gateway runs with
    #[arg(short, long, value_name = "FILE", default_value = super::arguments::DEFAULT_FILE)]
    config: PathBuf,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode, String> {
    // A mistake elsewhere in the file does not stop a gateway that is running already.
    let report = Report::default();
    let config = Origin::File(arguments.config).load(&report);
    let admin = config.iter().flat_map(|config| &config.admin);
    let admin = admin.map(|admin| (ListenAddress::Tcp(admin.address.value), Some(admin)));
    let listeners = config.iter().flat_map(|config| &config.listeners);
    let mut addresses =
        admin.chain(listeners.map(|listener| (listener.address.value.clone(), None)));
    let Some((address, admin)) = addresses.find(|(address, _)| address.is_fixed()) else {
        super::output::show(&report);
        let cause = "the file gives no address with a fixed port to ask at";
        return if report.has_mistakes() { Ok(ExitCode::FAILURE) } else { Err(cause.into()) };
    };
    let address = address.tcp().map(reachable).map_or(address, ListenAddress::Tcp);
    ask_in_time(&address, admin).map_err(|error| format!("not ready at {address}: {error}"))?;
    writeln!(io::stdout(), "ready at {address}").ok();
    Ok(ExitCode::SUCCESS)
}

fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

fn ask_in_time(address: &ListenAddress, admin: Option<&Admin>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome =
        runtime.block_on(async { tokio::time::timeout(PATIENCE, ask(address, admin)).await });
    outcome.map_err(|_| io::Error::other(format!("no answer within {PATIENCE:?}")))?
}

async fn connect(address: &ListenAddress) -> io::Result<Box<dyn Stream>> {
    let address = match address {
        ListenAddress::Tcp(address) => address,
        ListenAddress::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
    };
    Ok(Box::new(match TcpStream::connect(address).await {
        // `[::]` takes IPv4 too, and a container may have no IPv6 loopback.
        Err(error)
            if error.kind() == io::ErrorKind::AddrNotAvailable && address.ip().is_loopback() =>
        {
            TcpStream::connect((Ipv4Addr::LOCALHOST, address.port())).await?
        }
        stream => stream?,
    }))
}

async fn ask(address: &ListenAddress, admin: Option<&Admin>) -> io::Result<()> {
    let mut stream = connect(address).await?;
    let mut answer = Vec::new();
    let Some(admin) = admin else {
        // A request would be charged and forwarded. The system accepts connections even for a
        // process that hangs, but only one that works closes them.
        stream.shutdown().await?;
        stream.take(LONGEST_ANSWER).read_to_end(&mut answer).await.ok();
        return Ok(());
    };
    if admin.tls.is_some() {
        let connector = TlsConnector::from(unverified_tls::settings()?);
        stream = Box::new(connector.connect(unverified_tls::name(), stream).await?);
    }
    stream
        .write_all(b"GET /readyz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
        .await?;
    stream.take(LONGEST_ANSWER).read_to_end(&mut answer).await?;
    match String::from_utf8_lossy(&answer).lines().next() {
        Some(line) if line.starts_with("HTTP/1.1 200") => Ok(()),
        line => Err(io::Error::other(format!("it answers {:?}", line.unwrap_or_default()))),
    }
}
