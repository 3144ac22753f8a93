//! Whether plugstack.conf loads this plugin, and no other Pyxis.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pyxis_base::executable::Executable;

use super::report::{Finding, Topic::Plugin};
use super::slurm::Slurm;
use crate::plugin::arguments::Arguments;

const MAX_INCLUDE_DEPTH: usize = 16;
/// The names of our modules are in the library's log records, so stripping leaves them.
const OUR_MARK: &[u8] = concat!(env!("CARGO_CRATE_NAME"), "::").as_bytes();

/// A line that loads a plugin.
struct Entry {
    /// `FILE:LINE`
    place: String,
    is_optional: bool,
    library: PathBuf,
    arguments: Vec<String>,
}

pub fn check(slurm: &Slurm) -> Vec<Finding> {
    let name = slurm.setting("PlugStackConfig").unwrap_or("plugstack.conf");
    let (file, mut entries) = (slurm.directory().join(name), Vec::new());
    if let Err(error) = read(&file, &mut entries, 0) {
        return vec![Plugin.fault(
            format!("{error:#}"),
            "mend the file, and let all users read it",
        )];
    }
    entries.retain(|entry| {
        let name = entry.library.file_name().unwrap_or_default();
        name.to_string_lossy().contains("pyxis")
    });
    match &entries[..] {
        [] => vec![Plugin.fault(
            format!("{} does not load spank_pyxis.so", file.display()),
            "add the line of share/pyxis/pyxis.conf to it, or to a file that it includes",
        )],
        [entry] => entry.check(slurm),
        [first, second, ..] => vec![Plugin.fault(
            format!("{} and {} both load a Pyxis", first.place, second.place),
            "keep only the line for pyxis-rs, as both have the same options",
        )],
    }
}

fn read(file: &Path, entries: &mut Vec<Entry>, depth: usize) -> Result<()> {
    ensure!(
        depth < MAX_INCLUDE_DEPTH,
        "{} includes itself",
        file.display()
    );
    let text = crate::config::enroot::read(file)?;
    for (number, line) in (1..).zip(text.lines()) {
        let place = format!("{}:{number}", file.display());
        let line = line.split('#').next().unwrap_or_default();
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["include", pattern, ..] => {
                let pattern = file.with_file_name("").join(pattern);
                for included in glob::glob(&pattern.to_string_lossy()).context(place)? {
                    read(&included?, entries, depth + 1)?;
                }
            }
            [need, library, ref arguments @ ..] => entries.push(Entry {
                place,
                is_optional: need == "optional",
                library: library.into(),
                arguments: arguments.iter().map(ToString::to_string).collect(),
            }),
            _ => {}
        }
    }
    Ok(())
}

impl Entry {
    fn check(&self, slurm: &Slurm) -> Vec<Finding> {
        let (place, library) = (&self.place, self.locate(slurm));
        let loads = format!("{place} loads {}", library.display());
        let use_ours = "install pyxis-rs, and use the line of its share/pyxis/pyxis.conf";
        let is_guarded = |found: fs::Metadata| found.uid() == 0 && found.mode() & 0o022 == 0;
        let mut findings = vec![match fs::read(&library) {
            Err(error) => return vec![Plugin.fault(format!("{loads}: {error}"), use_ours)],
            Ok(content) if !content.windows(OUR_MARK.len()).any(|part| part == OUR_MARK) => {
                return vec![Plugin.fault(format!("{loads}, which is another Pyxis"), use_ours)];
            }
            Ok(_) if !library.metadata().is_ok_and(is_guarded) => Plugin.warning(
                format!("{loads}, which runs as root but which others can change"),
                "give it to root, with mode 644",
            ),
            Ok(_) => Plugin.ok(loads),
        }];
        if self.is_optional {
            findings.push(Plugin.warning(
                "the plugin is optional, so if it fails to load, jobs that ask for a container \
                 by PYXIS_CONTAINER_IMAGE run on the host",
                format!("write `required` at {place}"),
            ));
        }
        if let Err(error) = Arguments::parse(&self.arguments) {
            findings.push(Plugin.fault(format!("{error:#}"), format!("correct {place}")));
        }
        if let Err(error) = Executable::for_library(Some(&library)) {
            let fix = "put the pyxis of the same build beside the library";
            findings.push(Plugin.fault(format!("{error:#}"), fix));
        }
        findings
    }

    /// Slurm looks for a bare name in its `PluginDir`, whose default is set when it is built.
    fn locate(&self, slurm: &Slurm) -> PathBuf {
        let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let usual = format!(
            "/usr/lib64/slurm:/usr/local/lib/slurm:{multiarch}/slurm-wlm:{multiarch}/slurm"
        );
        let directories = slurm.setting("PluginDir").unwrap_or(&usual).split(':');
        let mut paths = directories.map(|directory| Path::new(directory).join(&self.library));
        paths
            .find(|path| path.exists())
            .unwrap_or(self.library.clone())
    }
}
