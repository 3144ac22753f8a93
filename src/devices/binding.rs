//! Which of its step's GPUs the scheduler has bound a task to.

/// The default stands for a task that is bound to no GPU in particular.
#[derive(Clone, Debug, Default)]
pub(crate) struct Binding {
    /// The task's list of GPUs. Its numbers count among the node's GPUs or among the step's.
    pub indexes: Option<Vec<usize>>,
    /// The warning for a task whose device cgroup denies all of the step's GPUs.
    pub all_denied_warning: Option<&'static str>,
}
