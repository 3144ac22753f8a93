//! `denied` under `[registries]`: the images that a site does not let run.

use anyhow::{Error, Result, bail, ensure};
use serde::Deserialize;

use super::registry_name::{Host, repository_prefix};

#[derive(Clone, Debug)]
pub(crate) struct DenyList {
    rules: Vec<DenyRule>,
    /// The registry of a rule that names none.
    default: Host,
}

/// One entry of the list.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct DenyRule {
    text: String,
    subject: Subject,
}

#[derive(Clone, Debug)]
enum Subject {
    /// That content under any name.
    Digest(String),
    Names(Names),
}

#[derive(Clone, Debug)]
struct Names {
    host: Option<Host>,
    subdomains: bool,
    /// A namespace or a repository with a slash at its end, or empty for the whole registry.
    prefix: String,
    tag: Option<String>,
}

impl DenyList {
    pub(super) fn new(rules: Vec<DenyRule>, default: Host) -> Self {
        Self { rules, default }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// `tag` is `None` for a reference that has only a digest.
    pub fn check_name(&self, host: &Host, repository: &str, tag: Option<&str>) -> Result<()> {
        self.check(|subject| match subject {
            Subject::Names(names) => {
                names.has_host(host, &self.default) && names.has_image(repository, tag)
            }
            Subject::Digest(_) => false,
        })
    }

    pub fn check_digest(&self, digest: &impl ToString) -> Result<()> {
        let digest = digest.to_string();
        self.check(|subject| matches!(subject, Subject::Digest(denied) if *denied == digest))
    }

    fn check(&self, applies: impl Fn(&Subject) -> bool) -> Result<()> {
        match self.rules.iter().find(|rule| applies(&rule.subject)) {
            Some(DenyRule { text, .. }) => bail!(
                "this site has denied {text} (`denied` under [registries] in pyxis.toml): use \
                 another image"
            ),
            None => Ok(()),
        }
    }
}

impl Names {
    /// A rule without a port covers all ports, so that `HOST:443` is no way round it.
    fn has_host(&self, host: &Host, default: &Host) -> bool {
        let covers =
            |host: &Host| (self.host.as_ref().unwrap_or(default)).covers(host, self.subdomains);
        covers(host) || host.without_port().parse().is_ok_and(|bare| covers(&bare))
    }

    /// Docker Hub and its mirrors keep the image `NAME` as `library/NAME`.
    fn has_image(&self, repository: &str, tag: Option<&str>) -> bool {
        let path = format!("{repository}/");
        let mut paths = path.strip_prefix("library/").into_iter().chain([&*path]);
        match self.tag.as_deref() {
            None => paths.any(|path| path.starts_with(&self.prefix)),
            denied => denied == tag && paths.any(|path| path == self.prefix),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let domain = text.strip_prefix("*.");
        let text = domain.unwrap_or(text);
        let (first, rest) = text.split_once(['/', '#']).unwrap_or((text, ""));
        // Before a slash a colon starts a port. In a single word such as `centos:7` it may start a tag.
        let name = match first == text {
            true => first.split(':').next().unwrap_or(first),
            false => first,
        };
        let is_host = name.contains(['.', ':', '[']) || name == "localhost";
        let (host, image) = match is_host || domain.is_some() || text.contains('#') {
            true => (Some(first.parse()?), rest),
            false => (None, text),
        };
        let (repository, tag) = match image.split_once(':') {
            Some((repository, tag)) => (repository, Some(tag)),
            None => (image, None),
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        ensure!(
            tag.is_none_or(|tag| !tag.is_empty() && tag.chars().all(is_plain)),
            "a tag has letters, digits, '_', '.' and '-', and no wildcard"
        );
        ensure!(
            !repository.is_empty() || (host.is_some() && tag.is_none()),
            "the repository is missing"
        );
        Ok(Self {
            host,
            subdomains: domain.is_some(),
            prefix: repository_prefix(repository)?,
            tag: tag.map(Into::into),
        })
    }
}

impl Subject {
    fn parse(text: &str) -> Result<Self> {
        let last = text.rsplit('@').next().unwrap_or(text);
        let (length, hex) = match last.split_once(':') {
            Some(("sha256", hex)) => (64, hex),
            Some(("sha512", hex)) => (128, hex),
            _ if last != text => bail!("a digest starts with sha256: or sha512:"),
            _ if is_hex(text, 64) => bail!("write sha256: before a digest"),
            _ => return Names::parse(text).map(Self::Names),
        };
        ensure!(
            is_hex(hex, length),
            "a digest has all of its {length} lower-case hexadecimal digits"
        );
        Ok(Self::Digest(last.into()))
    }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

impl TryFrom<String> for DenyRule {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let text = text.trim().trim_start_matches("docker://").to_owned();
        match Subject::parse(&text) {
            Ok(subject) => Ok(Self { text, subject }),
            Err(cause) => bail!("cannot deny {text:?}: {cause}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(rule: &str) -> Result<DenyList> {
        let rules = vec![rule.to_owned().try_into()?];
        Ok(DenyList::new(rules, Host::docker_hub()))
    }

    #[test]
    fn a_rule_covers_these_names() {
        let names = [
            ("docker.io", "library/centos", Some("7")),
            ("docker.io", "library/centos", Some("latest")),
            ("docker.io", "library/centos", None),
            ("registry-1.docker.io:443", "centos", Some("7")),
            ("docker.io", "centos/tools", Some("7")),
            ("nvcr.io", "nvidia/cuda", Some("7")),
            ("nvcr.io:5000", "nvidia/cuda-extra", Some("7")),
            ("a.nvcr.io", "nvidia/cuda", Some("7")),
        ];
        let cases: [(&str, &[usize]); 14] = [
            ("centos:7", &[0, 3]),
            (" docker://index.docker.io/centos:7 ", &[0, 3]),
            ("centos:latest", &[1]),
            ("centos", &[0, 1, 2, 3, 4]),
            ("docker.io/library", &[0, 1, 2]),
            ("centos/tools", &[4]),
            ("nvcr.io", &[5, 6]),
            ("NVCR.io:5000", &[6]),
            ("nvcr.io:5000/nvidia/", &[6]),
            ("nvcr.io/nvidia/cuda", &[5]),
            ("nvcr.io#nvidia/cuda:7", &[5]),
            ("nvcr.io/nvidia:7", &[]),
            ("*.nvcr.io", &[7]),
            ("*.io/nvidia/cuda", &[5, 7]),
        ];
        for (rule, expected) in cases {
            let list = list(rule).unwrap();
            let is_denied = |&index: &usize| {
                let (host, repository, tag) = names[index];
                (list.check_name(&host.parse().unwrap(), repository, tag)).is_err()
            };
            let denied: Vec<_> = (0..names.len()).filter(is_denied).collect();
            assert_eq!(denied, expected, "{rule}");
        }
    }

    #[test]
    fn a_digest_is_denied_whatever_name_stands_before_it() {
        let [bad, good] = ["a", "b"].map(|digit| format!("sha256:{}", digit.repeat(64)));
        for rule in [bad.clone(), format!("nvcr.io/nvidia/cuda:7@{bad}")] {
            let list = list(&rule).unwrap();
            assert!(list.check_digest(&bad).is_err() && list.check_digest(&good).is_ok());
            let host = "nvcr.io".parse().unwrap();
            assert!(list.check_name(&host, "nvidia/cuda", Some("7")).is_ok());
        }
    }

    #[test]
    fn a_rule_that_could_never_apply_is_refused() {
        for (rule, cause) in [
            ("", "the repository is missing"),
            ("nvcr.io/:7", "the repository is missing"),
            ("centos:7*", "no wildcard"),
            ("nvcr.io/nvidia/*", "not the start of a repository name"),
            ("nvcr.io/NVIDIA", "not the start of a repository name"),
            ("https://nvcr.io", "is not a registry"),
            ("sha256:0123abcd", "all of its 64"),
            ("centos@7", "starts with sha256:"),
            (&"a".repeat(64), "write sha256: before"),
        ] {
            let error = list(rule).unwrap_err().to_string();
            assert!(error.contains(cause), "{rule}: {error}");
        }
    }
}
