//! Tells whether something deletes old files under a directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// systemd's directories of rules. A file hides those of its name in the earlier directories.
const TMPFILES: [&str; 4] = [
    "/usr/lib/tmpfiles.d",
    "/usr/local/lib/tmpfiles.d",
    "/run/tmpfiles.d",
    "/etc/tmpfiles.d",
];
/// Sites clean directories of these names by means that cannot be seen from here, such as cron.
const USUALLY_CLEANED: [&str; 2] = ["tmp", "scratch"];

/// The directory above `path` that is cleaned, and what shows that.
pub fn cleaned_directory(path: &Path) -> Option<String> {
    let entries = TMPFILES.iter().flat_map(fs::read_dir).flatten().flatten();
    let files: BTreeMap<_, _> = entries
        .map(|entry| (entry.file_name(), entry.path()))
        .collect();
    let files = files
        .into_values()
        .filter(|file| file.extension().is_some_and(|end| end == "conf"));
    let texts: Vec<_> = files
        .filter_map(|file| Some((fs::read_to_string(&file).ok()?, file)))
        .collect();
    match judge(&texts, path) {
        Some(Rule::Cleans(directory, file)) => Some(format!(
            "{}, which {} cleans by age",
            directory.display(),
            file.display()
        )),
        Some(Rule::Spares) => None,
        None => {
            let is_usual = |above: &&Path| USUALLY_CLEANED.iter().any(|name| above.ends_with(name));
            let directory = path.ancestors().find(is_usual)?;
            Some(format!(
                "{}, which sites usually clean",
                directory.display()
            ))
        }
    }
}

#[derive(Debug, PartialEq)]
enum Rule<'a> {
    /// The directory, and the file that has the rule.
    Cleans(&'a Path, &'a Path),
    Spares,
}

/// The rule of tmpfiles.d that decides on `path`: the one for the nearest directory.
fn judge<'a>(files: &'a [(String, PathBuf)], path: &'a Path) -> Option<Rule<'a>> {
    let apply = |line: &str, file: &'a Path, directory: &'a Path| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let pattern = glob::Pattern::new(fields.get(1)?.trim_end_matches('/')).ok()?;
        let has_age = fields.get(5).is_some_and(|age| *age != "-");
        match fields[0]
            .chars()
            .next()
            .filter(|_| pattern.matches_path(directory))?
        {
            'x' => Some(Rule::Spares),
            'd' | 'D' | 'e' | 'v' | 'q' | 'Q' | 'C' if has_age => {
                Some(Rule::Cleans(directory, file))
            }
            _ => None,
        }
    };
    path.ancestors().find_map(|directory| {
        let mut lines =
            (files.iter()).flat_map(|(text, file)| text.lines().map(move |line| (line, file)));
        lines.find_map(|(line, file)| apply(line, file, directory))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_for_the_nearest_directory_decides() {
        let text = "# d /a - - - 1d\n\nq /var/tmp 1777 root root 30d\r\nd /run/a 755 root root -\nx /var/tmp/keep*";
        let files = [(text.to_owned(), PathBuf::from("tmp.conf"))];
        let cleans = Rule::Cleans(Path::new("/var/tmp"), Path::new("tmp.conf"));
        for (path, expected) in [
            ("/var/tmp/pyxis/1", Some(cleans)),
            ("/var/tmp/keep-this/1", Some(Rule::Spares)),
            ("/run/a/1", None),
            ("/a/1", None),
        ] {
            assert_eq!(judge(&files, Path::new(path)), expected, "{path}");
        }
    }
}
