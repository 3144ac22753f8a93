//! What an admin installs. The tests that take long are for `make test-packages`.

mod cargo_install;
mod deb;
mod install;
mod make;
mod rpm;
mod settings;
