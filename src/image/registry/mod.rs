//! A client for the OCI distribution protocol, for pulling only.

mod address;
mod authorities;
mod challenge;
mod context;
mod download;
mod endpoint;
mod failure;
mod login;
mod mirrors;
mod repository;
mod response;
mod retry;
mod session;
mod stream;
mod transport;
mod trust;

pub use self::failure::is_outage;
pub use self::repository::Repository;
pub use self::retry::RetryPolicy;
