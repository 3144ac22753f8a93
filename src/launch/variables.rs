//! A container's variables, merged from the job, the image, the site and the user's options.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::drop_ins::{self, MAX_SETTINGS_FILE};
use super::request::Request;
use crate::config::site::Site;
use crate::devices::is_selection_variable;
use crate::environment::{Change, Environment};
use crate::image::settings_files::parse_environment;
use crate::runtime::root::Root;

pub struct Variables<'a> {
    request: &'a Request<'a>,
    merged: Environment,
    /// The names whose values do not come from the job alone.
    own: BTreeSet<OsString>,
}

impl<'a> Variables<'a> {
    /// Merges the request's variables with those of the user's `identity` in the container, the
    /// image's `/etc/environment` and the site's files.
    pub fn read(
        request: &'a Request,
        root: &Root,
        identity: &Environment,
        site: &Site,
        job: &Environment,
    ) -> Result<Self> {
        let mut variables = Self {
            request,
            merged: request.inherited_variables.clone(),
            own: BTreeSet::new(),
        };
        variables.apply(&setting(&request.explicit_variables));
        variables.apply_from_site(setting(identity));
        let of_image = root.read("/etc/environment", MAX_SETTINGS_FILE)?;
        let of_image = parse_environment(&of_image.unwrap_or_default(), job);
        variables.apply_from_image(setting(&of_image));
        variables.apply_from_site(setting(&drop_ins::site_variables(site, job)?));
        variables.apply_from_site(request.file_variables.iter().map(|(name, template)| {
            // `${PATH}:/more` adds to the image's list.
            match template.text_with(&of_image) {
                value if value.is_empty() => Change::unset(name),
                value => Change::set(name, value),
            }
        }));
        for path in &request.search_paths {
            let value = path.applied_to(variables.merged.text(path.name));
            variables.apply_from_site([Change::set(path.name, value)]);
        }
        Ok(variables)
    }

    /// Applies the image's changes, except those to protected or explicit variables.
    pub fn apply_from_image(&mut self, changes: impl IntoIterator<Item = Change>) {
        let request = self.request;
        let is_protected = |name: &OsStr| {
            let starts_name = |prefix: &&str| name.as_bytes().starts_with(prefix.as_bytes());
            (request.protected_prefixes.iter().any(starts_name) || is_selection_variable(name))
                && request.inherited_variables.contains(name)
        };
        let changes = changes.into_iter();
        self.apply_from_site(changes.filter(|change| !is_protected(change.name())));
    }

    /// Applies the site's changes, except those to explicit variables.
    pub fn apply_from_site(&mut self, changes: impl IntoIterator<Item = Change>) {
        let mut changes = Vec::from_iter(changes);
        changes.retain(|change| !self.request.explicit_variables.contains(change.name()));
        self.apply(&changes);
    }

    /// As [`Self::apply_from_site`]. A variable whose line a hook has deleted gets the job's value back.
    pub fn apply_from_hooks(&mut self, changes: Vec<Change>) {
        let inherited = &self.request.inherited_variables;
        self.apply_from_site(changes.into_iter().map(|change| {
            match (&change, inherited.get(change.name())) {
                (Change::Unset(name), Some(value)) => Change::set(name, value),
                _ => change,
            }
        }));
    }

    /// Applies changes that describe the container itself, and so replace any value.
    pub fn apply(&mut self, changes: &[Change]) {
        self.merged.apply(changes);
        self.own
            .extend(changes.iter().map(|change| change.name().to_owned()));
    }

    pub fn merged(&self) -> &Environment {
        &self.merged
    }

    /// The merged variables, without those that only the job has set.
    pub fn own(&self) -> Environment {
        let mut own = self.merged.clone();
        own.retain(|name| self.own.contains(name));
        own
    }

    /// The names whose inherited values have been replaced.
    pub fn overridden(&self) -> impl Iterator<Item = &OsStr> {
        let differs = |&(name, value): &(&OsStr, &OsStr)| self.merged.get(name) != Some(value);
        let inherited = self.request.inherited_variables.iter();
        inherited.filter(differs).map(|(name, _)| name)
    }
}

/// The changes that set all of `variables`.
pub fn setting(variables: &Environment) -> Vec<Change> {
    Environment::default().changes_to(variables)
}
