//! The real `pyxis pull`, run by ordinary users against real registries on a network of their own.

mod builders;
mod challenges;
mod credentials;
mod enroot;
mod faults;
mod layers;
mod limits;
mod manifests;
mod random_layers;
mod site;
mod sources;
mod store;
mod support;
mod tls;
mod tree;
