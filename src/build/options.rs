//! What one build is given.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::secrets::Secrets;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::store::Store;

pub struct Options<'a> {
    pub context: Context,
    /// The values of `--build-arg`.
    pub arguments: BTreeMap<String, String>,
    pub target: Option<String>,
    pub secrets: Secrets,
    pub uses_cache: bool,
    /// Those that `RUN` will have, since compilers look at them.
    pub gpu_models: BTreeSet<String>,
    pub source_date_epoch: Option<i64>,
    pub store: &'a Store,
    pub caller: (&'a Site, &'a Environment),
}
