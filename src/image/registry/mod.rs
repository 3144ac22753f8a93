//! A client for the OCI distribution protocol, for pulling only.

mod address;
mod authorities;
mod challenge;
mod connections;
mod context;
mod download;
mod endpoint;
mod failure;
mod limits;
mod login;
mod mirrors;
mod proxies;
mod reason;
mod repository;
mod response;
mod retry;
mod session;
mod signatures;
mod stream;
mod tls_failure;
mod transport;
mod trust;

pub use self::failure::is_outage;
pub use self::limits::Limits;
pub use self::repository::Repository;
pub use self::retry::RetryPolicy;
