//! SSH into a job's container. ssh starts `ssh-proxy`, which starts an srun, which starts the
//! server. Slurm has checked the user by then, so the server asks for nothing.

mod client;
mod forward;
mod server;
mod session;
mod sftp;

pub use self::client::{SshConfig, SshProxy};
pub use self::server::serve;
