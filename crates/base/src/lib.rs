//! What root's code and the users' code both stand on. It knows neither Slurm nor images.

pub mod cgroup;
pub mod channel;
pub mod directories;
pub mod enroot_conf;
pub mod environment;
pub mod event;
pub mod executable;
pub mod id_maps;
pub mod log;
pub mod site;
pub mod step_ipc;
#[allow(unsafe_code)]
pub mod sys;
