//! A client for the program's own servers.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use anyhow::{Context, Result};
use openssl::{
    ssl::{SslConnector, SslMethod, SslStream, SslVerifyMode},
    x509::X509,
};

fn connect(address: SocketAddr) -> Result<SslStream<TcpStream>> {
    let mut connector = SslConnector::builder(SslMethod::tls_client())?;
    connector.set_verify(SslVerifyMode::NONE);
    Ok(connector
        .build()
        .connect("unchecked", TcpStream::connect(address)?)?)
}

/// The certificate that is served.
pub async fn certificate(address: SocketAddr) -> Result<X509> {
    tokio::task::spawn_blocking(move || {
        connect(address)?
            .ssl()
            .peer_certificate()
            .context("no certificate")
    })
    .await?
}

/// Sends a request's first line and any headers, and returns the status.
pub async fn status(address: SocketAddr, head: &str) -> Result<u16> {
    let request = format!("{head}\r\nHost: a\r\n\r\n");
    let exchange = move || {
        let (mut stream, mut line) = (connect(address)?, [0; 12]);
        stream.write_all(request.as_bytes())?;
        stream.read_exact(&mut line)?;
        Ok(str::from_utf8(&line[9..])?.parse()?)
    };
    tokio::task::spawn_blocking(exchange).await?
}
