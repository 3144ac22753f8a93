//! Work that is long-lived, threaded or reads an image. It runs as the user in a process of its
//! own, `pyxis helper NAME`, which takes its requests from a socket on its standard input.

mod background;
mod check_push;
mod cleanup;
pub mod commit;
mod disk_guard;
mod dispatch;
pub mod export;
mod fetch;
mod file_copy;
mod importer;
pub mod join;
mod keeper;
mod listener;
mod program;
pub mod relay;
mod request;
pub mod reserve;
pub mod save;
mod serve;
mod unsaved;

pub use pyxis_base::executable::Helper;

pub use self::dispatch::run;
pub use self::program::{Daemon, Program, without_loader_variables};
#[cfg(test)]
pub use self::request::HelperRequest;
