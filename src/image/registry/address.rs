//! Comparing and printing the servers that URLs name.

use reqwest::Url;

/// Whether both URLs name one host and port. An upgrade from HTTP to HTTPS is the same server.
pub fn is_same_server(first: &Url, next: &Url) -> bool {
    first.host() == next.host()
        && first.port() == next.port()
        && (first.scheme() == next.scheme() || next.scheme() == "https")
}

pub fn host_of(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port()
        .map_or_else(|| host.into(), |port| format!("{host}:{port}"))
}
