//! What several tests need.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use loomlet::{Runtime, RuntimeBuilder};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub const MILLI: Duration = Duration::from_millis(1);

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub static TOKIO: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    rlimit::increase_nofile_limit(8192).unwrap();
    tokio::runtime::Runtime::new().unwrap()
});

fn builder() -> RuntimeBuilder {
    Runtime::builder().parallelism(1).max_pool_size(1)
}

pub fn one_carrier() -> Runtime {
    builder().build().unwrap()
}

pub fn one_carrier_with_tokio() -> Runtime {
    LazyLock::force(&TOKIO);
    builder().start_tokio().unwrap().build().unwrap()
}

/// The address of a database server that `.ci/interop` has started.
pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run .ci/interop"))
}

/// Serves `router` on tokio until the process ends.
pub fn serve(router: axum::Router) -> SocketAddr {
    let listener = loomlet::net::TcpListener::bind("127.0.0.1:0").unwrap().into_std().unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    TOKIO.spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await });
    address
}

#[track_caller]
pub fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        loomlet::sleep(MILLI).unwrap();
    }
}

/// A new certificate for `localhost`, and settings for a server that shows it.
pub fn identity() -> (CertificateDer<'static>, Arc<ServerConfig>) {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (certificate, key) = (made.cert.der(), made.signing_key.serialize_der());
    let server = ServerConfig::builder_with_provider(ring())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], PrivatePkcs8KeyDer::from(key).into());
    (certificate.clone(), Arc::new(server.unwrap()))
}

pub fn trusting(certificate: CertificateDer<'static>) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate).unwrap();
    let builder = ClientConfig::builder_with_provider(ring()).with_safe_default_protocol_versions();
    Arc::new(builder.unwrap().with_root_certificates(roots).with_no_client_auth())
}

/// Passed by hand, so that the process has no default until loomlet's agent installs one.
#[allow(deprecated, reason = "it builds quickly")]
fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
