//! Jobs on a site in QEMU, from the installed Debian package. `make test-vm` runs them one at a time on
//! each platform, and leaves out the `since_26_05` tests under an older Slurm. See docs/testing.md.

mod build;
mod cgroups;
mod common;
mod file_servers;
mod gpus;
mod jobs;
mod memory;
mod namespaces;
