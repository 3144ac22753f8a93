//! The variables of a job that a registry's client reads.

use crate::config::site::Site;
use crate::environment::Environment;

/// These say where logins and certificate authorities are, and how to reach the network.
const NAMES: [&str; 19] = [
    "HOME",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "ENROOT_CONFIG_PATH",
    "DOCKER_CONFIG",
    "REGISTRY_AUTH_FILE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "ENROOT_ALLOW_HTTP",
    "ENROOT_CONNECT_TIMEOUT",
    "https_proxy",
    "HTTPS_PROXY",
    "http_proxy",
    "HTTP_PROXY",
    "all_proxy",
    "ALL_PROXY",
    "no_proxy",
    "NO_PROXY",
];

/// The part of `job` that is needed to ask a registry about a tag without running a program.
/// A credential helper, or a password that the shell expands, needs the whole environment.
pub(crate) fn registry_variables(site: &Site, job: &Environment) -> Environment {
    // Any value may feed a later one, so the variables of all are kept.
    let lines = site.enroot.settings().iter();
    let mentioned = lines.flat_map(|line| mentioned_names(&line.text));
    (NAMES.into_iter().chain(mentioned))
        .filter_map(|name| Some((name, job.get(name)?)))
        .collect()
}

/// The names that `text` uses as `$NAME` or `${NAME…}`.
fn mentioned_names(text: &str) -> impl Iterator<Item = &str> {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    (text.split('$').skip(1))
        .filter_map(move |rest| rest.trim_start_matches('{').split(ends_name).next())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::site::SitePaths;

    #[test]
    fn only_the_variables_that_the_client_reads_are_kept() {
        let always = ["HOME", "SSL_CERT_DIR", "https_proxy"];
        let others = ["BASH_ENV", "GROUP", "LD_PRELOAD", "PATH", "SCRATCH", "USER"];
        let job = Environment::from_iter(always.iter().chain(&others).map(|name| (name, "/x")));
        for (enroot_conf, extra) in [
            ("", &[][..]),
            ("https_proxy http://$USER@proxy", &["USER"]),
            ("ENROOT_CONFIG_PATH /PATH/$USER/$(id -u)", &["USER"]),
            (
                "ENROOT_CONFIG_PATH ${SCRATCH:-/g/${GROUP}}/$UNSET",
                &["SCRATCH", "GROUP"],
            ),
        ] {
            let directory = tempfile::tempdir().unwrap();
            std::fs::write(directory.path().join("enroot.conf"), enroot_conf).unwrap();
            let site = Site::load(SitePaths {
                settings: directory.path().join("pyxis.toml"),
                enroot: directory.path().into(),
            })
            .unwrap();
            let expected = always.iter().chain(extra).map(|name| (name, "/x"));
            let kept = registry_variables(&site, &job);
            assert_eq!(kept, expected.collect(), "{enroot_conf}");
            assert_eq!(
                site.enroot.user_directory(&kept).unwrap(),
                site.enroot.user_directory(&job).unwrap()
            );
        }
    }
}
