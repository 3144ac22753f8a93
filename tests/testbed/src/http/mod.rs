//! Servers on loopback that stand around a registry.

mod faulty_proxy;
mod message;
mod server;
mod socks;
mod token_service;
mod tunnel;

pub use faulty_proxy::{Fault, FaultyProxy};
pub use message::Message;
pub use socks::start_socks_proxy;
pub use token_service::TokenService;
pub use tunnel::Tunnel;
