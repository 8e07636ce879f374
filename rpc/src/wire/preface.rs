//! The first bytes each way: who is speaking, in which version, within which limits.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::{Buf, BufMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{ConnectionError, Hello};

// The line break makes an HTTP server answer at once, so the mistake can be named.
const MAGIC: &[u8; 10] = b"spanwire\r\n";
/// The first line of HTTP/2's preface, which is as long as the fixed part of ours.
pub(crate) const HTTP2: &[u8; 16] = b"PRI * HTTP/2.0\r\n";
const VERSION: u16 = 1;
const MAX_HELLO: usize = 4096;

const NOT_HTTP: &str = match cfg!(feature = "grpc") {
    true => "This port speaks spanwire, and gRPC over HTTP/2, not HTTP/1.\n",
    false => "This port speaks spanwire, not HTTP.\n",
};
const NOT_GRPC: &str = "this spanwire server was built without the `grpc` feature";

/// The client's half of the handshake.
pub(crate) async fn greet(
    io: &mut (impl AsyncRead + AsyncWrite + Unpin),
    hello: &Hello,
) -> Result<Hello, ConnectionError> {
    write(io, hello).await?;
    read(io).await
}

/// The server's half. It speaks second, so that gRPC can share the port: after
/// [`ConnectionError::GrpcClient`], exactly [`HTTP2`] has been read.
pub(crate) async fn answer(
    io: &mut (impl AsyncRead + AsyncWrite + Unpin),
    hello: &Hello,
) -> Result<Hello, ConnectionError> {
    let theirs = read(io).await;
    match &theirs {
        Ok(_) => write(io, hello).await?,
        // A peer that is turned away is told why, if it still listens.
        Err(ConnectionError::Version { .. } | ConnectionError::UnexpectedTls) => {
            let _ = write(io, hello).await;
        }
        Err(ConnectionError::Http) => {
            let answer = format!(
                "HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: text/plain\r\n\
                 content-length: {}\r\n\r\n{NOT_HTTP}",
                NOT_HTTP.len()
            );
            refuse(io, answer.as_bytes()).await;
        }
        Err(ConnectionError::GrpcClient) if cfg!(not(feature = "grpc")) => {
            // HTTP/2's SETTINGS, and a GOAWAY with no stream accepted, PROTOCOL_ERROR and the cause.
            let settings = [0, 0, 0, 4, 0, 0, 0, 0, 0];
            let go_away = [0, 0, 8 + NOT_GRPC.len() as u8, 7, 0, 0, 0, 0, 0];
            let answer = [&settings[..], &go_away, &1u64.to_be_bytes(), NOT_GRPC.as_bytes()];
            refuse(io, &answer.concat()).await;
        }
        Err(_) => {}
    }
    theirs
}

/// Closing with unread input would reset the socket, and the peer might lose the answer.
async fn refuse(io: &mut (impl AsyncRead + AsyncWrite + Unpin), answer: &[u8]) {
    let goodbye = async {
        io.write_all(answer).await?;
        io.shutdown().await?;
        tokio::io::copy(io, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(Duration::from_millis(100), goodbye).await;
}

async fn write(io: &mut (impl AsyncWrite + Unpin), hello: &Hello) -> Result<(), ConnectionError> {
    let mut bytes = MAGIC.to_vec();
    bytes.put_u16_le(VERSION);
    bytes.put_u16_le(VERSION);
    bytes.put_u16_le(hello.encoded_len() as u16);
    hello.encode_raw(&mut bytes);
    io.write_all(&bytes).await?;
    Ok(io.flush().await?)
}

async fn read(io: &mut (impl AsyncRead + Unpin)) -> Result<Hello, ConnectionError> {
    let mut fixed = [0; MAGIC.len() + 6];
    let mut filled = 0;
    while filled < fixed.len() {
        match io.read(&mut fixed[filled..]).await? {
            0 if filled == 0 => return Err(ConnectionError::Closed),
            0 => return Err(ConnectionError::Truncated),
            count => filled += count,
        }
        let start = &fixed[..filled];
        if !MAGIC.starts_with(&start[..filled.min(MAGIC.len())]) && !HTTP2.starts_with(start) {
            return Err(other_protocol(start));
        }
    }
    if fixed == *HTTP2 {
        return Err(ConnectionError::GrpcClient);
    }
    let mut fields = &fixed[MAGIC.len()..];
    let (lowest, highest) = (fields.get_u16_le(), fields.get_u16_le());
    if !(lowest..=highest).contains(&VERSION) {
        return Err(ConnectionError::Version { lowest, highest, ours: VERSION });
    }
    let length = usize::from(fields.get_u16_le());
    if length > MAX_HELLO {
        return Err(ConnectionError::FrameTooLong { length, limit: MAX_HELLO });
    }
    let mut body = vec![0; length];
    io.read_exact(&mut body).await.map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => ConnectionError::Truncated,
        _ => error.into(),
    })?;
    Hello::decode(&*body)
        .ok()
        .filter(|hello| hello.stream_window > 0 && hello.connection_window > 0)
        .ok_or(ConnectionError::Malformed("preface"))
}

/// What a server speaks whose answer to HTTP/2 starts like this, unless that is HTTP/2.
#[cfg(feature = "grpc")]
pub(crate) fn instead_of_http2(start: &[u8]) -> Option<ConnectionError> {
    match other_protocol(start) {
        _ if start.is_empty() => None,
        ConnectionError::GrpcServer => None,
        ConnectionError::Http => Some(ConnectionError::NotGrpc("it answers in HTTP/1")),
        ConnectionError::UnexpectedTls => {
            Some(ConnectionError::NotGrpc("it answers in TLS; start its address with `grpcs://`"))
        }
        _ => Some(ConnectionError::NotGrpc("its first bytes are not HTTP/2's settings")),
    }
}

fn other_protocol(start: &[u8]) -> ConnectionError {
    const HTTP: [&str; 10] = [
        "HTTP/", "GET ", "POST ", "PUT ", "HEAD ", "DELETE ", "OPTIONS ", "PATCH ", "CONNECT ",
        "PRI ",
    ];
    match start {
        // A TLS alert or handshake record.
        [21 | 22, 3, ..] => ConnectionError::UnexpectedTls,
        // HTTP/2's SETTINGS frame.
        [0, 0, _, 4, ..] => ConnectionError::GrpcServer,
        _ if HTTP.iter().any(|word| start.starts_with(word.as_bytes())) => ConnectionError::Http,
        _ => ConnectionError::NotSpanwire,
    }
}
