//! Environments from files in a temporary home.

use std::fs;

use anyhow::Result;
use tempfile::TempDir;

use super::to_toml;
use crate::config::registries::RegistrySettings;
use crate::environment::Environment;
use crate::messages::JobOptions;
use crate::plugin::options::{FurtherOptions, Options, ROWS};

struct Home(TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        (files.iter()).for_each(|(name, text)| home.write(&format!(".edf/{name}.toml"), text));
        home
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// A command's words and variables, resolved as in srun over the options of its job.
    fn resolve(&self, command: &str, of_job: &JobOptions) -> Result<JobOptions> {
        let given = command.split(' ').filter_map(|word| {
            let (name, value) = word.strip_prefix("--")?.split_once('=')?;
            Some((*ROWS.iter().find(|row| row.name == name)?, value.into()))
        });
        let mut variables = Environment::from_entries(command.split(' ').map(str::as_bytes));
        variables.set("HOME", self.0.path());
        let mut typed = JobOptions::of_rows(given)?;
        typed.read_environment(&variables, self.0.path())?;
        let of_job = of_job.for_inner_steps(self.0.path());
        let options = typed.complete(of_job, &variables, self.0.path())?;
        Options::parse(&options, &RegistrySettings::default())?;
        FurtherOptions::parse(&options)?;
        Ok(serde_json::from_str(&serde_json::to_string(&options)?)?)
    }

    /// The merged file or the error, with `~` for the home.
    fn show(&self, job: &str, step: &str) -> String {
        let resolve = || self.resolve(step, &self.resolve(job, &JobOptions::default())?);
        let text = resolve().and_then(|options| to_toml(&options));
        let text = text.unwrap_or_else(|error| format!("{error:#}"));
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        words.replace(self.0.path().to_str().unwrap(), "~")
    }
}

#[test]
fn scalars_replace_lists_add_up_and_tables_merge() {
    let home = Home::with(&[
        (
            "root",
            "image = 'r'\nmounts = ['/r']\nunshare = ['net']\nwritable = false",
        ),
        (
            "a",
            "base_environment = 'root'\nworkdir = '/a'\n[env]\nA = 'a'\nB = 'a'\n[annotations]\nx.y = 'a'\nx.z = 1",
        ),
        (
            "b",
            "base_environment = ['root', '']\nworkdir = './b'\nlibraries = ['/l.so']\nenv.B = ''\nenv.N = 4",
        ),
        (
            "top",
            "base_environment = ['a', '~/.edf/b.toml']\nimage = '${I}'\nmounts = ['/t:/t:ro']\nunshare = 'ipc'\n[annotations.x]\ny = '$${top}'",
        ),
    ]);
    assert_eq!(
        home.show("", "--environment=top I=t"),
        "image = \"t\" libraries = [\"/l.so\"] mounts = [ \"/r\", \"/t:/t:ro\", ] \
         unshare = [ \"net\", \"ipc\", ] workdir = \"~/b\" writable = false \
         [annotations] \"x.y\" = \"$${top}\" \"x.z\" = \"1\" [env] A = \"a\" B = \"\" N = \"4\""
    );
}

#[test]
#[rustfmt::skip]
fn a_file_has_the_rank_of_what_names_it_and_loses_a_tie() {
    let home = Home::with(&[
        ("a", "image = 'a'\nworkdir = '/a'\nenv.A = '1'"),
        ("b", "image = 'b'"),
        ("none", "base_environment = 'b'\nimage = ''"),
    ]);
    let (a, b) = ("workdir = \"/a\" [env] A = \"1\"", "image = \"b\"");
    let a_in = |image| format!("image = \"{image}\" {a}");
    for (job, step, expected) in [
        ("", "--environment=a --container-image=o", &*a_in("o")),
        ("", "--environment=a PYXIS_CONTAINER_IMAGE=v", &a_in("a")),
        ("", "PYXIS_ENVIRONMENT=a PYXIS_CONTAINER_IMAGE=v", &a_in("v")),
        ("", "PYXIS_ENVIRONMENT=a --environment=b", b),
        ("", "--environment=none", ""),
        ("", "PYXIS_ENVIRONMENT=missing --no-container=", ""),
        ("--environment=a", "", &a_in("a")),
        ("--environment=a", "--container-image=o", &a_in("o")),
        ("--container-image=j", "--environment=b", b),
        ("--container-image=j", "PYXIS_ENVIRONMENT=a", &a_in("j")),
        // A new environment leaves nothing of the job's, and all of the job's options.
        ("--environment=a", "--environment=b", b),
        ("PYXIS_ENVIRONMENT=a", "PYXIS_ENVIRONMENT=b", b),
        ("PYXIS_ENVIRONMENT=a", "PYXIS_ENVIRONMENT=b PYXIS_CONTAINER_IMAGE=a", "image = \"a\""),
        ("--environment=a --container-workdir=/j", "--environment=b", "image = \"b\" workdir = \"/j\""),
    ] {
        assert_eq!(home.show(job, step), expected, "sbatch {job}; srun {step}");
    }
}

#[test]
#[rustfmt::skip]
fn a_mistake_is_named_with_its_file_and_line() {
    for (text, expected) in [
        ("\nimgae = 'x'", ":2: unknown key \"imgae\": the keys are image, workdir,"),
        ("[envs]\nA = 'a'", ":1: unknown key \"envs\""),
        ("[env]\n\nA = '${NONE}'", ":3: A: the variable NONE is not set"),
        ("mounts = [\n'/a',\n'b:/b']", ":3: mounts: mount source \"b\" must start with"),
        ("mounts = ['/a:/a,/b:/b:ro']", ":1: mounts: \"/a:/a,/b:/b:ro\" has more than SRC:DST:FLAGS"),
        ("image = 'UPPER'", ":1: image: "),
        ("image = ['x']", ":1: image: expected a string in quotes, not this array"),
        ("image = x", ":1: string values must be quoted"),
        ("writable = 'maybe'", ":1: writable: \"maybe\" is not one of"),
        ("tmp = 'tape'", ":1: tmp: \"tape\" is neither memory nor disk"),
        ("env = ['A=1']", ":1: env: expected a table, not this array"),
        ("env.'A=B' = '1'", ":1: A=B: a variable's name cannot have ="),
        ("libraries = ['libfabric.so']", ":1: libraries: \"libfabric.so\" must start with / or ."),
        ("\nbase_environment = 'e'", ":2: the base environment \"e\" makes a cycle: ~/.edf/e.toml -> ~/.edf/e.toml"),
        ("base_environment = 'f'", ":1: there is no environment \"f\": it was sought at \"~/.edf/f.toml\", \"/etc/pyxis/environments/f.toml\""),
    ] {
        let error = Home::with(&[("e", text)]).show("", "--environment=e");
        assert!(error.starts_with(&format!("~/.edf/e.toml{expected}")), "{text}: {error}");
    }
}

#[test]
fn the_limits_are_exact() {
    let home = Home::with(&[("0", "image = 'x'"), ("wide0", "")]);
    for level in 1..=11 {
        let bases = |list| format!("base_environment = {list}");
        let wide = vec![format!("wide{}", level - 1); 10];
        home.write(
            &format!(".edf/{level}.toml"),
            bases(format!("'{}'", level - 1)),
        );
        home.write(
            &format!(".edf/wide{level}.toml"),
            bases(format!("{wide:?}")),
        );
    }
    assert_eq!(home.show("", "--environment=10"), "image = \"x\"");
    for (name, expected) in [
        (
            "11",
            "~/.edf/1.toml:1: the base environment \"0\" is more than 10 levels down",
        ),
        ("wide10", "more than 256 bases"),
        ("/dev/zero", "more than 256 KiB"),
    ] {
        let error = home.show("", &format!("--environment={name}"));
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_file_from_windows_reads_as_a_clean_one() {
    let clean = "image = 'x'\n\n[env]\nA = '''\n1\n2'''\n";
    let crlf = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let home = Home::with(&[("clean", clean), ("crlf", &crlf)]);
    let wide = crlf.encode_utf16().flat_map(u16::to_le_bytes);
    home.write(".edf/wide.toml", Vec::from_iter(wide));
    for name in ["clean", "crlf", "wide"] {
        let shown = home.show("", &format!("--environment={name}"));
        assert_eq!(shown, "image = \"x\" [env] A = \"\"\" 1 2\"\"\"", "{name}");
    }
}

#[test]
fn edf_path_replaces_the_home_and_a_path_is_not_sought() {
    let home = Home::with(&[("e", "image = 'home'")]);
    for place in ["first", "second", "."] {
        let image = place.replace('.', "here");
        home.write(&format!("{place}/e.toml"), format!("image = '{image}'"));
    }
    for (command, image) in [
        ("--environment=e", "home"),
        ("--environment=e EDF_PATH=", "home"),
        ("--environment=e EDF_PATH=none::first:second", "first"),
        ("--environment=second/e.toml", "second"),
        ("--environment=e.toml", "here"),
    ] {
        assert_eq!(home.show("", command), format!("image = \"{image}\""));
    }
    let error = home.show("", "PYXIS_ENVIRONMENT=e EDF_PATH=/none");
    assert!(
        error.starts_with("PYXIS_ENVIRONMENT: there is no environment \"e\": it was sought at \"/none/e.toml\", \"/etc/"),
        "{error}"
    );
}
