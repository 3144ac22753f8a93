//! `/etc/rc`: the shell script that holds an image's working directory, entrypoint and command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::shell::{self, Word, double_quote, single_quote};
use crate::image::ImageConfig;

const PROVENANCE: &str = "# enroot-provenance: ";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rc {
    pub workdir: Option<PathBuf>,
    pub entrypoint: Vec<OsString>,
    /// The entrypoint's arguments when the user gives none.
    pub command: Vec<OsString>,
    pub provenance: Option<String>,
    /// Whether the script is as Enroot or we write it, so that it does no more than the fields
    /// above say, apart from sourcing `/etc/rc.local`.
    pub is_stock: bool,
}

pub(super) fn render(config: &ImageConfig, provenance: &str) -> String {
    let one_line = |text: &str| text.replace(char::is_control, " ");
    let mut text = format!("{PROVENANCE}{}\n", one_line(provenance));
    for (name, value) in &config.labels {
        text += &format!("# {} {}\n", one_line(name), one_line(value));
    }
    let quote = |words: &[String]| -> String {
        words
            .iter()
            .map(|word| format!(" {}", single_quote(word)))
            .collect()
    };
    let workdir = format!("/{}", config.working_dir.trim_start_matches('/'));
    let command = match config.entrypoint.is_empty() && config.cmd.is_empty() {
        true => quote(&["/bin/sh".into()]),
        false => quote(&config.cmd),
    };
    text + &script(
        &double_quote(&workdir),
        &quote(&config.entrypoint),
        &command,
    )
}

/// The stock script around words that are already quoted.
fn script(workdir: &str, entrypoint: &str, command: &str) -> String {
    format!(
        r#"
mkdir -p {workdir} 2> /dev/null
cd {workdir} && unset OLDPWD || exit 1

if [ -s /etc/rc.local ]; then
    . /etc/rc.local
fi

if [ $# -gt 0 ]; then
    exec{entrypoint} "$@"
else
    exec{entrypoint}{command}
fi
"#
    )
}

/// Reads what it can of any script, also one that a user has edited.
pub fn parse_rc(content: &[u8]) -> Rc {
    let lines = shell::lines(content);
    let arguments_of = |command: &'static str| {
        let lines = lines
            .iter()
            .filter(move |line| line[0].text == command.as_bytes());
        lines.map(|line| &line[1..])
    };
    let workdir = arguments_of("cd").filter_map(<[Word]>::first).next_back();
    let workdir = workdir.filter(|word| !word.special && !word.text.is_empty());
    let mut execs = arguments_of("exec").rev();
    let (last, before) = (
        execs.next().unwrap_or_default(),
        execs.next().unwrap_or_default(),
    );
    let entrypoint = [before, last].into_iter().find_map(|words| match words {
        [entrypoint @ .., arguments] if arguments.special && arguments.text == b"$@" => {
            Some(entrypoint)
        }
        _ => None,
    });
    let entrypoint = entrypoint.unwrap_or_default();
    let command = last.strip_prefix(entrypoint).unwrap_or_default();
    let literal = |words: &[Word]| -> Option<Vec<OsString>> {
        let text = |word: &Word| (!word.special).then(|| OsStr::from_bytes(&word.text).into());
        words.iter().map(text).collect()
    };
    let (plain_entrypoint, plain_command) = (literal(entrypoint), literal(command));
    Rc {
        is_stock: plain_entrypoint.is_some()
            && plain_command.is_some()
            && workdir.is_some_and(|workdir| lines == stock_lines(workdir, entrypoint, command)),
        workdir: workdir.map(|word| OsStr::from_bytes(&word.text).into()),
        entrypoint: plain_entrypoint.unwrap_or_default(),
        command: plain_command.unwrap_or_default(),
        provenance: provenance(content),
    }
}

fn stock_lines(workdir: &Word, entrypoint: &[Word], command: &[Word]) -> Vec<Vec<Word>> {
    let fill = |word: Word| match &word.text[..] {
        b"WORKDIR" => vec![workdir.clone()],
        b"ENTRYPOINT" => entrypoint.to_vec(),
        b"COMMAND" => command.to_vec(),
        _ => vec![word],
    };
    let template = shell::lines(script("WORKDIR", " ENTRYPOINT", " COMMAND").as_bytes());
    template
        .into_iter()
        .map(|line| line.into_iter().flat_map(fill).collect())
        .collect()
}

fn provenance(content: &[u8]) -> Option<String> {
    let lines = content.split(|&b| b == b'\n');
    let mut comments = lines.take_while(|line| line.is_empty() || line.starts_with(b"#"));
    let uri = comments.find_map(|line| line.strip_prefix(PROVENANCE.as_bytes()))?;
    Some(String::from_utf8_lossy(uri.trim_ascii()).into_owned())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    fn strings(words: &[&str]) -> Vec<String> {
        words.iter().map(|&word| word.into()).collect()
    }

    #[test]
    fn reads_words_as_bash_quotes_them() {
        let text = script(
            "\"/work dir\"",
            r" '/init' 'it'\''s'",
            r" $'a\n\E\303\251\'' ''",
        );
        let rc =
            parse_rc(format!("# enroot-provenance: docker://x\n# it's a label\n{text}").as_bytes());
        let expected = Rc {
            workdir: Some("/work dir".into()),
            entrypoint: vec!["/init".into(), "it's".into()],
            command: vec!["a\n\x1bé'".into(), "".into()],
            provenance: Some("docker://x".into()),
            is_stock: true,
        };
        assert_eq!(rc, expected);
    }

    #[test]
    fn an_edited_script_needs_a_shell() {
        let stock = script("\"/app\"", " '/init'", " 'serve'");
        for (from, to, workdir) in [
            ("if [ $#", "export A=1\nif [ $#", Some("/app")),
            ("cd \"/app\"", "cd \"/other\"", Some("/other")),
            ("/app", "$HOME", None),
            ("'serve'", "$(serve)", Some("/app")),
            ("'serve'", "'serve' > log", Some("/app")),
            ("'serve'", "'serve", Some("/app")),
            ("\"$@\"", "'$@'", Some("/app")),
            (&stock, "exec \"$@\"", None),
            (&stock, "", None),
        ] {
            let rc = parse_rc(stock.replace(from, to).as_bytes());
            assert_eq!(
                (rc.is_stock, rc.workdir),
                (false, workdir.map(Into::into)),
                "{to}"
            );
        }
    }

    #[test]
    fn a_shell_takes_hostile_words_as_words() {
        let directory = tempfile::tempdir().unwrap();
        let hostile = "a\"'; echo `echo x` $(echo y) \\\n$HOME *";
        let workdir = format!("{}/{hostile}", directory.path().display());
        let config = ImageConfig {
            entrypoint: strings(&["sh", "-c", r#"printf '%s|' "$PWD" "$@""#, "sh", hostile]),
            cmd: strings(&["", hostile]),
            working_dir: workdir.clone(),
            labels: [("a\necho label".into(), "b\necho value".into())].into(),
            ..ImageConfig::default()
        };
        let text = render(&config, "x\necho provenance").replace("/etc/rc.local", "/dev/null");
        let output = Command::new("sh").args(["-c", &text]).output().unwrap();
        let expected = format!("{workdir}|{hostile}||{hostile}|");
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }

    const WORD: &str = r#"([a"' \n\\#$`é]|\$@|\nexec |\ncd "x"|WORKDIR){0,5}"#;

    proptest! {
        #[test]
        fn every_word_comes_back(
            entrypoint in prop::collection::vec(WORD, 0..3),
            cmd in prop::collection::vec(WORD, 1..3),
            working_dir in WORD,
        ) {
            let expected = Rc {
                workdir: Some(format!("/{working_dir}").into()),
                entrypoint: entrypoint.iter().map(Into::into).collect(),
                command: cmd.iter().map(Into::into).collect(),
                provenance: Some("uri".into()),
                is_stock: true,
            };
            let config = ImageConfig { entrypoint, cmd, working_dir, ..ImageConfig::default() };
            prop_assert_eq!(parse_rc(render(&config, "uri").as_bytes()), expected);
        }
    }
}
