//! Loopback ports that stay reserved, so that parallel tests cannot be given the same one.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

use crate::error::{Context, Result};

/// A loopback port for a server that another process will run. Keep it for as long as the server
/// may start or restart.
///
/// The port is bound but not listened on. Linux then gives it to nobody who asks for a free port,
/// yet lets a server that sets `SO_REUSEADDR` listen on it, as Go, Tokio and `std` all do.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: TcpSocket,
}

impl Port {
    /// Reserves a free port on 127.0.0.1.
    pub fn reserve() -> Result<Self> {
        let reserve = || -> std::io::Result<Self> {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            Ok(Self {
                address: socket.local_addr()?,
                _reservation: socket,
            })
        };
        reserve().cannot("reserve a loopback port")
    }

    /// The address to listen on and connect to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
