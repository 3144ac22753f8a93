//! What an admin installs. The tests that take long name their `make` target.

mod cargo_install;
mod deb;
mod install;
mod make;
mod migration;
mod rpm;
mod settings;
mod upgrade;
