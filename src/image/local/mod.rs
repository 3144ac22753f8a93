//! Images that are on this machine: in a directory, an archive or a container engine.

mod docker_archive;
mod engine;
mod files;
mod layout;
pub mod layout_writer;
mod name;

pub use docker_archive::DockerArchive;
pub use engine::EngineImage;
pub use files::Files;
pub use layout::Layout;
