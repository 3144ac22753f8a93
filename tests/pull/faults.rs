//! Pulling through a bad network: retries, resumed downloads, outages and slow connections.

use std::time::{Duration, Instant};

use testbed::{Compression, Fault, Image, Layer, Message, Tar, wait_until};

use crate::support::{Proxied, User, digest_of, noise, note};

const MIB: u64 = 1 << 20;

/// An image of one layer, behind a proxy.
struct Fixture {
    user: User,
    server: Proxied,
    layer: Layer,
    name: String,
}

impl Fixture {
    fn new(bytes: u64) -> Self {
        let (user, server) = (User::new(), Proxied::new());
        let layer = noise(bytes as usize, Compression::Plain);
        let name = server.publish("app", &Image::new().layer(layer.clone()));
        Self {
            user,
            server,
            layer,
            name,
        }
    }

    fn layer_meets(&self, faults: impl IntoIterator<Item = Fault>) {
        self.server.proxy.inject(&self.layer.blob.digest, faults);
    }

    fn layer_always_meets(&self, fault: Fault) {
        self.server.proxy.always(&self.layer.blob.digest, fault);
    }

    /// Pulls, checks the file against the archive, and returns the ranges that were asked for.
    #[track_caller]
    fn pull(&self) -> Vec<String> {
        self.user.pull(&self.name).success();
        let key = self.layer.blob.digest.trim_start_matches("sha256:");
        let file = self.user.path(format!("store/layers/{key}/root/noise"));
        let archive = Tar::new().file("noise", std::fs::read(file).unwrap());
        assert!(archive.into_bytes() == self.layer.blob.bytes());
        self.user.assert_store_is_sound();
        self.server.ranges(&self.layer)
    }

    fn from(&self, offset: u64) -> String {
        format!("bytes={offset}-{}", self.layer.blob.size - 1)
    }
}

fn busy(status: u16, retry_after: &str) -> Fault {
    Fault::Answer(Message::answer(status, "").with_header("retry-after", retry_after))
}

#[test]
fn every_kind_of_request_is_made_again_after_a_transient_fault() {
    for fault in [
        Fault::Reset,
        Fault::status(500),
        Fault::status(429),
        Fault::CutAfter(10),
    ] {
        let fixture = Fixture::new(1000);
        let proxy = &fixture.server.proxy;
        let is_for_bodies = matches!(fault, Fault::CutAfter(_));
        proxy.inject("HEAD", [fault.clone()]);
        proxy.inject("/manifests/sha256", [fault.clone()]);
        proxy.inject("/blobs/", [fault.clone(), Fault::None, fault]);
        assert_eq!(fixture.pull().len(), 2);
        assert_eq!(proxy.requests("").len(), 8 - usize::from(is_for_bodies));
    }
}

#[test]
fn a_broken_download_goes_on_where_it_stopped_however_often() {
    let fixture = Fixture::new(MIB);
    fixture.user.settings("retries = 1");
    fixture.layer_always_meets(Fault::CutAfter(300_000));
    let resumed = [300_000, 600_000, 900_000].map(|offset| fixture.from(offset));
    assert_eq!(fixture.pull()[1..], resumed);
}

#[test]
fn a_stalled_request_is_given_up_and_resumed() {
    let fixture = Fixture::new(MIB);
    fixture.user.settings("stall_timeout = 3");
    fixture.server.proxy.inject("HEAD", [Fault::Stall]);
    fixture.layer_meets([Fault::StallAfter(400_000)]);
    assert_eq!(fixture.pull().last(), Some(&fixture.from(400_000)));
    assert_eq!(fixture.server.proxy.stalls(), 2);
}

#[test]
fn a_server_without_ranges_is_read_from_the_start_again() {
    let fixture = Fixture::new(MIB);
    fixture.layer_meets([
        Fault::CutAfter(300_000),
        Fault::RequestHeader("range", None),
    ]);
    assert_eq!(fixture.pull(), ["all".into(), fixture.from(300_000)]);
}

#[test]
fn a_wrong_range_is_not_taken() {
    let fixture = Fixture::new(MIB);
    let other = Fault::RequestHeader("range", Some("bytes=5-".into()));
    fixture.layer_meets([Fault::CutAfter(300_000), other]);
    assert_eq!(
        fixture.pull()[1..],
        [fixture.from(300_000), fixture.from(300_000)]
    );
}

#[test]
fn bytes_that_were_spoiled_once_are_fetched_again() {
    let fixture = Fixture::new(MIB);
    fixture.layer_meets([Fault::WrongByteAt(500_000)]);
    (fixture.server.proxy).inject("/manifests/sha256", [Fault::WrongByteAt(9)]);
    assert_eq!(fixture.pull(), ["all", "all"]);
}

#[test]
fn retry_after_is_obeyed_within_reason() {
    let (fixture, start) = (Fixture::new(1000), Instant::now());
    fixture.layer_meets([busy(429, "2")]);
    let output = fixture.user.pull(&fixture.name);
    output.says("429 Too Many Requests and asks for a pause of 2 s; trying again in 2.");
    assert!(output.code == 0 && start.elapsed().as_secs() >= 2);

    fixture.user.empty_store();
    fixture.server.proxy.always("", busy(429, "21600"));
    fixture.user.refused(&fixture.name, "a pause of 21600 s");
}

#[test]
fn a_lasting_fault_ends_the_pull_after_the_sites_retries() {
    for (fault, cause) in [
        (
            Fault::status(502),
            "answered 502 Bad Gateway (tried 3 times)",
        ),
        (Fault::Reset, "(tried 3 times)"),
        (Fault::CutAfter(10), "broke off"),
    ] {
        let fixture = Fixture::new(MIB);
        fixture.user.settings("retries = 2");
        fixture.layer_meets([Fault::CutAfter(600_000)]);
        fixture.layer_always_meets(fault);
        let said = fixture.user.refused(&fixture.name, cause);
        assert!(!said.contains("cannot extract"), "{said}");
        assert_eq!(fixture.server.ranges(&fixture.layer).len(), 3);
    }
}

#[test]
fn a_layer_that_fails_ends_the_pull_while_another_stalls() {
    let (user, server) = (User::new(), Proxied::new());
    let image = note("lost").layer(noise(MIB as usize, Compression::Plain));
    let [lost, stalled] = [0, 1].map(|n| &image.layers[n].blob.digest);
    // Without the first failure, the pull would outlast the test's timeout.
    user.settings("stall_timeout = 1\nretries = 200");
    server
        .proxy
        .inject(lost, [Fault::status(500), Fault::status(404)]);
    server.proxy.always(stalled, Fault::StallAfter(1));
    user.refused(&server.publish("app", &image), "not found (404)");
}

#[test]
fn in_an_outage_a_cached_tag_serves_with_a_warning() {
    let (user, server, image) = (User::new(), Proxied::new(), note("cached"));
    let name = server.publish("app", &image);
    user.pull(&name).success();
    user.settings("check_timeout = 0.5");
    let assert_served = || {
        let output = user.pull(&name);
        output.says(&format!("warning: using the cached {name}:latest"));
        assert_eq!(output.success(), digest_of(&image));
    };
    for fault in [
        Fault::Reset,
        Fault::Stall,
        Fault::status(503),
        busy(429, "60"),
    ] {
        server.proxy.always("", fault);
        assert_served();
        server.proxy.resume();
    }
    drop(server);
    assert_served();

    let by_digest = user.pull(&format!("{name}@{}", digest_of(&image)));
    assert_eq!((by_digest.code, &*by_digest.stderr), (0, ""));
}

#[test]
fn a_refusal_is_no_outage() {
    let (user, server) = (User::new(), Proxied::new());
    let name = server.publish("app", &note("withdrawn"));
    user.pull(&name).success();
    for (status, cause) in [
        (401, "access denied"),
        (403, "access denied"),
        (404, "not found"),
    ] {
        server.proxy.always("", Fault::status(status));
        user.pull(&name).fails_with(cause);
        server.proxy.resume();
    }
    assert_eq!(server.proxy.requests("HEAD").len(), 4);
}

#[test]
fn a_cache_that_is_silent_while_it_fetches_gets_longer_each_time() {
    let fixture = Fixture::new(1000);
    let (user, proxy) = (&fixture.user, &fixture.server.proxy);
    let advice = "in 1 s; to wait longer, raise stall_timeout under [registries] in \
        /etc/pyxis/pyxis.toml (tried 3 times)";
    user.settings("stall_timeout = 0.25\nretries = 2");
    proxy.always("", Fault::Stall);
    user.refused(&fixture.name, &format!("no answer {advice}"));
    proxy.resume();

    user.settings("stall_timeout = 0.25");
    let fetching = Fault::Delay(Duration::from_millis(600));
    proxy.always("HEAD", fetching.clone());
    fixture.layer_always_meets(fetching);
    fixture.pull();
    proxy.resume();

    user.empty_store();
    user.settings("stall_timeout = 2\nretries = 1");
    fixture.layer_always_meets(Fault::StallAfter(0));
    user.refused(&fixture.name, "stalled: no byte in 4 s; to wait longer");
}

/// A registry that redirects its blobs to `storage`, and the reference that leads through it.
fn with_storage(storage: &Fixture) -> (Proxied, String) {
    let front = Proxied::new();
    let name = front.publish("app", &Image::new().layer(storage.layer.clone()));
    let redirect = Fault::Redirect(format!("https://{}", storage.server.host()));
    front.proxy.always("/blobs/", redirect);
    (front, name)
}

#[test]
fn the_parts_of_a_layer_go_straight_to_where_it_was_redirected() {
    let mut storage = Fixture::new(34 * MIB);
    let (front, name) = with_storage(&storage);
    storage.name = name;
    storage.layer_meets([Fault::Throttle(4 * MIB), Fault::CutAfter(MIB)]);
    assert!(storage.pull().len() >= 5);
    assert_eq!(front.ranges(&storage.layer), ["all"]);
}

#[test]
fn an_address_that_has_expired_is_asked_for_again_and_costs_no_retry() {
    let page = Fault::Answer(Message::answer(200, "<html>Expired</html>"));
    for expiry in [Fault::status(403), Fault::status(401), Fault::Reset, page] {
        let mut storage = Fixture::new(MIB);
        let (front, name) = with_storage(&storage);
        storage.name = name;
        storage.user.settings("retries = 1");
        let cut = || Fault::CutAfter(300_000);
        storage.layer_meets([cut(), cut(), expiry, cut()]);
        assert_eq!(storage.pull().len(), 5);
        let asked = ["all".into(), storage.from(600_000)];
        assert_eq!(front.ranges(&storage.layer), asked);
    }
}

#[test]
fn a_redirect_that_leads_nowhere_safe_is_refused() {
    let fixture = Fixture::new(1000);
    let (proxy, port) = (&fixture.server.proxy, fixture.server.registry.port());
    for (server, cause) in [
        (
            format!("https://{}", fixture.server.host()),
            "redirects without end",
        ),
        (
            format!("http://localhost:{port}"),
            "from HTTPS to plain HTTP",
        ),
        ("file://".into(), "no valid address"),
    ] {
        proxy.always("/manifests/", Fault::Redirect(server));
        fixture.user.refused(&fixture.name, cause);
        proxy.resume();
    }
}

#[test]
fn a_large_layer_comes_over_several_throttled_connections() {
    let fixture = Fixture::new(34 * MIB);
    fixture.user.settings("connections = 3");
    let slow = Fault::Throttle(4 * MIB);
    fixture.layer_meets([slow.clone(), slow.clone(), Fault::CutAfter(MIB)]);
    fixture.layer_always_meets(slow);
    let ranges = fixture.pull();
    let proxy = &fixture.server.proxy;
    assert!(ranges.len() >= 5, "{ranges:?}");
    assert!(proxy.most_throttled() >= 2);
    assert!(proxy.bytes_sent() < 42 * MIB, "a part came twice");
}

#[test]
fn a_site_can_keep_a_layer_to_one_connection() {
    let fixture = Fixture::new(22 * MIB);
    fixture.user.settings("connections = 1");
    fixture.layer_always_meets(Fault::Throttle(8 * MIB));
    assert_eq!(fixture.pull(), ["all"]);
}

#[test]
fn a_large_layer_falls_back_to_one_connection() {
    for refusal in [Fault::RequestHeader("range", None), Fault::status(416)] {
        let fixture = Fixture::new(22 * MIB);
        fixture.layer_meets([Fault::Throttle(4 * MIB)]);
        fixture.server.proxy.always("range: bytes=", refusal);
        assert!(fixture.pull().len() > 1);
    }
}

#[test]
fn a_long_pull_writes_progress_lines_and_a_terminal_gets_a_bar() {
    for (command, sign) in [
        ("pyxis pull $IMAGE", " of 4.00 MiB, "),
        (
            "script -qec \"stty rows 24 cols 160; pyxis pull $IMAGE\" /dev/null",
            "===> ",
        ),
    ] {
        let fixture = Fixture::new(4 * MIB);
        fixture.layer_meets([Fault::StallAfter(2 * MIB)]);
        let user = fixture
            .user
            .env("IMAGE", &fixture.name)
            .env("TERM", "xterm");
        let mut pull = user.spawn(command);
        wait_until("the stall", || fixture.server.proxy.stalls() == 1);
        pull.wait_for_output(sign);
        pull.wait_for_output("/s, ");
        pull.wait_for_output(&format!("pulling {}:latest", fixture.name));
        fixture.server.proxy.resume();
        pull.wait().success();
    }
}
