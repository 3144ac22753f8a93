//! Random stacks of layers, against Docker's code for applying them.

use fastrand::Rng;
use testbed::Tar;

use crate::support::{User, image_of, publish};

fn path(random: &mut Rng) -> String {
    let names = (0..random.usize(1..=3)).map(|_| random.choice(["a", "b", "c"]).unwrap());
    names.collect::<Vec<_>>().join("/")
}

#[derive(Debug)]
enum LayerItem {
    Whiteout,
    Directory,
    File(u32),
    /// To a directory under `real/`, which comes with it.
    Symlink(String),
    HardLink(String),
}

/// Ordered as builders do it, with deletions first and no parent after its child. But parents may
/// be left out, as people do. `files` has those of the layers below.
fn entries(random: &mut Rng, files: &mut Vec<String>) -> Vec<(String, LayerItem)> {
    let mut entries = Vec::from_iter(random.bool().then(|| (path(random), LayerItem::Whiteout)));
    for _ in 0..random.usize(1..=3) {
        let (mut name, other) = (path(random), path(random));
        let entry = match (random.u8(..6), random.choice(files.clone())) {
            (0, _) => LayerItem::Directory,
            (1, _) => LayerItem::Symlink(format!("/real/{other}")),
            (2, Some(file)) => LayerItem::HardLink(file),
            _ => {
                name += &format!("/f{}", random.u8(..2));
                files.push(name.clone());
                LayerItem::File(random.u32(..))
            }
        };
        let is_child = |(earlier, _): &(String, _)| earlier.starts_with(&format!("{name}/"));
        if !entries.iter().any(is_child) {
            entries.push((name, entry));
        }
    }
    entries
}

fn archive(entries: &[(String, LayerItem)]) -> Tar {
    (entries.iter()).fold(Tar::new(), |tar, (name, entry)| match entry {
        LayerItem::Whiteout => tar.whiteout(name),
        LayerItem::Directory => tar.directory_with_mode(name, 0o750),
        LayerItem::File(content) => tar.file(name, content.to_string()),
        LayerItem::Symlink(target) => tar.directory(target).symlink(name, target),
        LayerItem::HardLink(target) => tar.hard_link(name, target),
    })
}

fn compare(seeds: std::ops::Range<u64>) {
    let (user, mut compared) = (User::new(), 0);
    for seed in seeds.clone() {
        let (mut random, mut files) = (Rng::with_seed(seed), Vec::new());
        let layers = [(); 3].map(|()| entries(&mut random, &mut files));
        let image = publish(&image_of(layers.iter().map(|layer| archive(layer))));
        if let Some(expected) = user.dockers_tree(&image) {
            assert_eq!(user.tree(&image), expected, "seed {seed}: {layers:?}");
            user.empty_store();
            compared += 1;
        }
    }
    assert!(compared > seeds.count() / 3, "Docker took only {compared}");
}

#[test]
fn a_few_random_images_come_out_as_dockers() {
    compare(0..20);
}

#[test]
#[ignore = "takes minutes: `make test-heavy`"]
fn heavy_many_random_images_come_out_as_dockers() {
    compare(20..300);
}
