//! What Slurm calls.

use pyxis_spank::{Plugin, SubmitCallbacks, export_plugin};

use super::{node, submit};

static PLUGIN: Plugin = Plugin {
    version: env!("CARGO_PKG_VERSION"),
    submit: SubmitCallbacks {
        init: submit::register_options,
        init_post_opt: submit::resolve_options,
        local_user_init: submit::before_launch,
    },
    root: pyxis_stepd::callbacks::<node::Inspector>(),
    task_init: node::start_task,
};

export_plugin!(b"pyxis\0", PLUGIN);
