//! What a second pull, or one at the same time, need not do again.

use testbed::{Compression, Fault, Image, Running, Tar, wait_until};

use crate::support::{CLUSTER, Proxied, User, digest_of, noise, note};

#[test]
fn a_second_pull_only_asks_for_the_tag_and_notices_when_it_moves() {
    let (user, server, first) = (User::new(), Proxied::new(), note("first"));
    let name = server.publish("app", &first);
    let inodes = || user.run("find store/layers -printf '%i %p\n'").success();
    user.pull(&name).success();
    let (requests, unpacked) = (server.proxy.requests("").len(), inodes());

    let again = user.run(&format!("pyxis pull {name}"));
    assert_eq!((again.success(), &*again.stderr), (digest_of(&first), ""));
    let later = server.proxy.requests("").split_off(requests);
    let later: Vec<_> = later.iter().map(|request| &request.first_line).collect();
    assert_eq!(later, ["HEAD /v2/app/manifests/latest HTTP/1.1"]);
    assert_eq!(inodes(), unpacked);

    let moved = first.layer(Tar::new().file("more", "second").gzip());
    server.publish("app", &moved);
    assert_eq!(user.tree(&name), ["more 644 second", "note 644 first"]);
    assert_eq!(server.ranges(&moved.layers[0]), ["all"]);
}

#[test]
fn pulls_that_start_together_download_each_layer_once() {
    let (user, server) = (User::new(), Proxied::new());
    let base = noise(1 << 20, Compression::Gzip);
    let images = ["one", "two"].map(|text| note(text).layer(base.clone()));
    let names = [0, 1].map(|n| server.publish(&format!("app{n}"), &images[n]));
    server
        .proxy
        .always(&base.blob.digest, Fault::StallAfter(1000));
    let start = |n: usize| user.spawn(&format!("pyxis pull {}", names[n % 2]));
    let pulls: Vec<Running> = (0..8).map(start).collect();
    wait_until("all pulls to be under way", || {
        server.proxy.requests("HEAD").len() == 8 && user.entries("layers").len() == 2
    });
    server.proxy.resume();
    for (n, pull) in pulls.into_iter().enumerate() {
        assert_eq!(pull.wait().success(), digest_of(&images[n % 2]));
    }
    for layer in images.iter().flat_map(|image| &image.layers) {
        assert_eq!(server.ranges(layer), ["all"]);
    }
    user.assert_store_is_sound();
}

#[test]
fn a_killed_pull_leaves_no_entry_and_holds_nobody_up() {
    let (user, server) = (User::new(), Proxied::new());
    let layer = noise(3 << 20, Compression::Gzip);
    let name = server.publish("app", &Image::new().layer(layer.clone()));
    server
        .proxy
        .inject(&layer.blob.digest, [Fault::StallAfter(2 << 20)]);
    let doomed = user.spawn(&format!("echo $$ >pid; exec pyxis pull {name}"));
    wait_until("half a file", || {
        user.run("test -s store/scratch/*/root/noise").code == 0
    });
    let waiting = user.spawn(&format!("pyxis pull {name}"));
    wait_until("the second pull", || {
        server.proxy.requests("HEAD").len() == 2
    });
    assert_eq!(user.entries("layers"), [""; 0]);
    user.run("kill -9 $(cat pid)").success();
    assert_eq!(doomed.wait().code, 137);
    waiting.wait().success();
    assert_eq!(user.inside(&name, "wc -c <noise"), (3 << 20).to_string());
    user.run("pyxis prune").success();
    user.assert_store_is_sound();
}

#[test]
fn a_full_disk_is_named_with_its_setting_and_left_empty() {
    let (user, server) = (User::new(), Proxied::new());
    let (uid, store) = (user.uid(), format!("{}/store", user.home()));
    let mount = format!("mount --mkdir -t tmpfs -o size=2m,uid={uid},mode=700 small {store}");
    CLUSTER.login().run(&mount).success();
    let large = Image::new().layer(noise(4 << 20, Compression::Gzip));
    user.pull(&server.publish("large", &large))
        .fails_with(&format!("the disk of {store} is full"))
        .says("`path` under [store]");
    assert_eq!(user.run("find store -type f -size +0").success(), "");
    user.pull(&server.publish("small", &note("fits"))).success();
}
