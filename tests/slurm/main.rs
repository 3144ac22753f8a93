//! End-to-end tests: real jobs, from ordinary users, on throwaway clusters. See docs/testing.md.

mod acceptance;
mod cluster;
mod command;
mod common;
mod drivers;
mod entrypoint;
mod failures;
mod frameworks;
mod gpus;
mod gres;
mod helpers;
mod images;
mod in_flight;
mod inside;
mod keeper;
mod mounts;
mod named;
mod old_kernels;
mod options;
mod real_drivers;
mod relay;
mod save;
mod site;
mod squashfs;
mod undo_log;
mod upgrade;
