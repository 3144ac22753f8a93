//! A client for the OCI distribution protocol.

mod address;
mod authorities;
mod body;
mod challenge;
mod check_login;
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
mod upload;
mod url;

pub use self::body::Body;
pub use self::check_login::check_login;
pub use self::failure::is_outage;
pub use self::limits::Limits;
pub use self::repository::Repository;
pub use self::retry::RetryPolicy;
pub use self::upload::Uploader;
pub use self::url::download_url;
