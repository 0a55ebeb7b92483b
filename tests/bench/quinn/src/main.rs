//! `send CERTIFICATE` prints its address, and answers each request with that many bytes from one buffer.
//! `receive CERTIFICATE ADDRESS BYTES RUNS` throws them away unread, and prints the seconds of each run.
//!
//! With `TUNED` set, it has nmhost's cipher, packet size and socket buffers in place of quinn's defaults.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, Endpoint, EndpointConfig, MtuDiscoveryConfig, ServerConfig, TransportConfig};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivatePkcs8KeyDer;
use socket2::{Domain, Socket, Type};

const MAX_PACKET: u16 = 6000;
const SOCKET_BUFFER: usize = 4 << 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["send", certificate] => send(certificate).await,
        ["receive", certificate, address, bytes, runs] => {
            receive(certificate, address.parse()?, bytes.parse()?, runs.parse()?).await
        }
        _ => bail!("usage: send CERTIFICATE | receive CERTIFICATE ADDRESS BYTES RUNS"),
    }
}

async fn send(certificate: &str) -> Result<()> {
    let own = rcgen::generate_simple_self_signed(["sender".into()])?;
    std::fs::write(certificate, own.cert.der())?;
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.into()], key.into())?;
    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(transport());
    let endpoint = endpoint(Some(config))?;
    println!("{}", endpoint.local_addr()?);

    let connection = endpoint.accept().await.context("the endpoint closed")?.await?;
    let buffer = Bytes::from(vec![b'x'; 1 << 20]);
    while let Ok((mut stream, mut request)) = connection.accept_bi().await {
        let mut left: usize = String::from_utf8(request.read_to_end(20).await?)?.parse()?;
        while left > 0 {
            let piece = buffer.slice(..left.min(buffer.len()));
            left -= piece.len();
            stream.write_chunk(piece).await?;
        }
    }
    Ok(())
}

async fn receive(certificate: &str, sender: SocketAddr, bytes: usize, runs: u32) -> Result<()> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(std::fs::read(certificate)?.into())?;
    let tls = rustls::ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(transport());
    let connection = endpoint(None)?.connect_with(config, sender, "sender")?.await?;
    for _ in 0..runs {
        let start = Instant::now();
        let (mut request, mut stream) = connection.open_bi().await?;
        request.write_all(bytes.to_string().as_bytes()).await?;
        request.finish()?;
        let mut received = 0;
        while let Some(chunk) = stream.read_chunk(usize::MAX, true).await? {
            received += chunk.bytes.len();
        }
        ensure!(received == bytes, "{received} of {bytes} bytes arrived");
        println!("{:.4}", start.elapsed().as_secs_f64());
    }
    Ok(())
}

fn is_tuned() -> bool {
    std::env::var_os("TUNED").is_some()
}

#[expect(deprecated, reason = "it is the provider that nmhost uses")]
fn provider() -> Arc<CryptoProvider> {
    let mut provider = ring::default_provider();
    if is_tuned() {
        provider.cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    }
    Arc::new(provider)
}

fn transport() -> Arc<TransportConfig> {
    let mut transport = TransportConfig::default();
    if is_tuned() {
        transport.mtu_discovery_config(Some(MtuDiscoveryConfig::default().upper_bound(MAX_PACKET).clone()));
    }
    Arc::new(transport)
}

fn endpoint(server: Option<ServerConfig>) -> Result<Endpoint> {
    let (socket, mut config) = (Socket::new(Domain::IPV4, Type::DGRAM, None)?, EndpointConfig::default());
    if is_tuned() {
        socket.set_recv_buffer_size(SOCKET_BUFFER)?;
        socket.set_send_buffer_size(SOCKET_BUFFER)?;
        config.max_udp_payload_size(MAX_PACKET)?;
    }
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    Ok(Endpoint::new(config, server, socket.into(), Arc::new(quinn::TokioRuntime))?)
}
