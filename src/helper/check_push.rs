//! The helper that checks, before a step's command runs, that its container can be pushed.
//!
//! The save runs outside the job's cgroups, where none of the user's programs may. So this helper
//! runs what the logins and the site's settings need, and then tries the registry as the save will.

use anyhow::{Context, Result};
use pyxis_base::executable::Helper;

use super::request::HelperRequest;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::credentials::{Keyring, LoginQuery};
use crate::image::{Destination, Source, Uploader, forbid_programs, registry_variables};
use crate::messages::{CheckPush, RegistryAccess};
use crate::store::{Overwrite, check_destination};

impl HelperRequest for CheckPush {
    const HELPER: Helper = Helper::CheckPush;
    type Reply = RegistryAccess;

    fn run(self) -> Result<RegistryAccess> {
        let (site, job) = (Site::load(self.site)?, Environment::of_process());
        let mut access = RegistryAccess {
            variables: registry_variables(&site, &job),
            enroot: site.enroot.given(&job)?,
        };
        let mut logins = Vec::new();
        if let Some(Source::Registry(reference)) = &self.image {
            let secret = Keyring::new(&site, &job)?
                .find(&LoginQuery::of(reference))
                .secret;
            logins.extend(secret.map(|secret| (reference, secret.auth_entry())));
        }
        if let Destination::Registry(reference) = &self.destination {
            let uploader = Uploader::new(reference, &site, &job)?;
            (uploader.check_access())
                .with_context(|| format!("cannot push to {}", self.destination))?;
            logins.extend(uploader.login_in_use().map(|login| (reference, login)));
        }
        Keyring::save_logins(logins.into_iter(), &mut access.variables);
        access.assume(&site);
        check_destination(
            &self.destination,
            Overwrite::Replace,
            (&site, &access.variables),
        )?;
        Ok(access)
    }
}

impl RegistryAccess {
    /// From now on this process runs no program, and `site` needs none for these variables.
    pub(super) fn assume(&self, site: &Site) {
        forbid_programs();
        site.enroot.assume_given(&self.variables, &self.enroot);
    }
}
