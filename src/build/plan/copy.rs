//! The arguments of `COPY` and `ADD`.

use anyhow::{Context, Result, bail, ensure};

use super::flags::Flags;
use crate::build::chmod::Chmod;
use crate::build::dockerfile::{self, CopySource};
use crate::build::stage::{Copy, From, Settings, Source};

pub fn plan(
    copy: &dockerfile::Copy,
    flags: Flags,
    settings: &Settings,
    from: From,
) -> Result<Copy> {
    let expander = flags.1;
    let checksum = flags
        .get("checksum")?
        .map(|text| text.parse())
        .transpose()
        .context("--checksum")?;
    let source = |source: &CopySource| match source {
        CopySource::HereDocument {
            name,
            text,
            has_variables,
        } => Ok(Source::Text {
            name: name.rsplit('/').next().unwrap_or(name).into(),
            text: if *has_variables {
                expander.here_document(text)?
            } else {
                text.clone()
            },
        }),
        CopySource::Path(path) => {
            let path = expander.word(path)?;
            let is_web = path.starts_with("http://") || path.starts_with("https://");
            let is_git = ["git@", "git://", "ssh://"]
                .iter()
                .any(|start| path.starts_with(start))
                || (is_web
                    && path
                        .split(['#', '?'])
                        .next()
                        .is_some_and(|url| url.ends_with(".git")));
            match is_web {
                _ if is_git => {
                    bail!("a Git repository as a source is not supported: use RUN git clone")
                }
                true if copy.is_add => Ok(Source::Url {
                    url: path,
                    checksum: checksum.clone(),
                }),
                true => bail!("COPY takes no URL: use ADD"),
                false => Ok(Source::Pattern(path)),
            }
        }
    };
    let sources = copy
        .sources
        .iter()
        .map(source)
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        checksum.is_none() || matches!(sources[..], [Source::Url { .. }]),
        "--checksum needs one URL as the source"
    );
    let written = expander.word(&copy.destination)?;
    let is_directory = matches!(written.rsplit('/').next(), Some("" | "." | ".."));
    let mut destination = settings.absolute(&written);
    if is_directory && !destination.ends_with('/') {
        destination.push('/');
    }
    Ok(Copy {
        from,
        sources,
        destination,
        chmod: flags
            .get("chmod")?
            .as_deref()
            .map(Chmod::parse)
            .transpose()?,
        unpacks: copy.is_add,
    })
}
