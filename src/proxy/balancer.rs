//! The PROXY protocol header, in either version, with which a balancer names its client.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use ppp::{v1, v2};
use tokio::{io::AsyncReadExt, net::TcpStream};

/// Every header is longer than this, and it tells the versions apart.
const START: usize = 6;
const MAX_TEXT: usize = 107;
const BINARY_HEAD: usize = 16;

/// The client's address and the one that it dialled, or `None` for the balancer's own connection.
///
/// It reads no byte beyond the header.
pub(super) async fn read_header(stream: &mut TcpStream) -> io::Result<Option<(IpAddr, SocketAddr)>> {
    let invalid = || io::Error::new(io::ErrorKind::InvalidData, "a balancer sent no PROXY protocol header");
    let mut header = Vec::new();
    read(stream, &mut header, START).await?;
    if header == b"PROXY " {
        while header.last() != Some(&b'\n') {
            let mut ahead = [0; MAX_TEXT];
            let count = stream.peek(&mut ahead[header.len()..]).await?;
            let ahead = &ahead[header.len()..][..count];
            let line = ahead.split_inclusive(|&byte| byte == b'\n').next().ok_or_else(invalid)?;
            read(stream, &mut header, line.len()).await?;
        }
        return Ok(match v1::Header::try_from(&header[..]).map_err(|_| invalid())?.addresses {
            v1::Addresses::Tcp4(ends) => {
                Some((ends.source_address.into(), (ends.destination_address, ends.destination_port).into()))
            }
            v1::Addresses::Tcp6(ends) => {
                Some((ends.source_address.into(), (ends.destination_address, ends.destination_port).into()))
            }
            v1::Addresses::Unknown => None,
        });
    }
    if !v2::PROTOCOL_PREFIX.starts_with(&header) {
        return Err(invalid());
    }
    read(stream, &mut header, BINARY_HEAD - START).await?;
    let length = header.last_chunk().map_or(0, |length| u16::from_be_bytes(*length));
    read(stream, &mut header, length.into()).await?;
    let header = v2::Header::try_from(&header[..]).map_err(|_| invalid())?;
    Ok(match header.addresses {
        _ if header.command == v2::Command::Local => None,
        v2::Addresses::IPv4(ends) => {
            Some((ends.source_address.into(), (ends.destination_address, ends.destination_port).into()))
        }
        v2::Addresses::IPv6(ends) => {
            Some((ends.source_address.into(), (ends.destination_address, ends.destination_port).into()))
        }
        v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
    })
}

async fn read(stream: &mut TcpStream, header: &mut Vec<u8>, count: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(start + count, 0);
    stream.read_exact(&mut header[start..]).await.map(drop)
}
