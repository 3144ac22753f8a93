//! The three files in which Enroot's format keeps an image's settings.

mod environment;
mod rc;
mod read;
mod shell;

pub use environment::{fill_variables, parse_environment};
pub use rc::{Rc, parse_rc};
pub(crate) use read::{read_environment, read_rc};

use super::ImageConfig;

/// Each file's path from the root, content and mode.
pub fn render(config: &ImageConfig, provenance: &str) -> Vec<(&'static str, Vec<u8>, u32)> {
    vec![
        (
            "etc/environment",
            environment::render(&config.env).into(),
            0o644,
        ),
        ("etc/fstab", render_fstab(&config.volumes).into(), 0o644),
        ("etc/rc", rc::render(config, provenance).into(), 0o644),
    ]
}

/// Binds each volume on itself, which keeps it writable in a read-only root.
fn render_fstab(volumes: &[String]) -> String {
    let escape = |c: char| match c.is_ascii_control() || " \\$#".contains(c) {
        true => format!("\\{:03o}", c as u8),
        false => c.into(),
    };
    let line = |volume: &String| {
        let path: String = volume.trim_matches('/').chars().map(escape).collect();
        let is_inside = !path.is_empty() && path.split('/').all(|name| name != "..");
        is_inside.then(|| {
            format!("${{ENROOT_ROOTFS}}/{path} /{path} none x-create=dir,bind,rw,nosuid,nodev\n")
        })
    };
    volumes.iter().filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_one_field_inside_the_root() {
        let volumes = ["/my data", "/../etc", "/", "a\n/etc ${X}"].map(String::from);
        assert_eq!(
            render_fstab(&volumes),
            "${ENROOT_ROOTFS}/my\\040data /my\\040data none x-create=dir,bind,rw,nosuid,nodev\n\
             ${ENROOT_ROOTFS}/a\\012/etc\\040\\044{X} /a\\012/etc\\040\\044{X} none x-create=dir,bind,rw,nosuid,nodev\n"
        );
    }
}
