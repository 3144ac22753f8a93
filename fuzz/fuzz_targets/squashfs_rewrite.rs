//! Unpacks an image, and saves it again.

#![no_main]

use pyxis_fuzz::{confined, memory_file, open_image};
use spank_pyxis::config::save::SaveSettings;
use spank_pyxis::progress::Progress;
use spank_pyxis::squashfs::{Image, unpack};
use spank_pyxis::store::{Layer, Snapshot};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(image) = open_image(memory_file(bytes)) else {
        return;
    };
    let (file, settings) = (memory_file(b""), SaveSettings::default());
    let snapshot = Snapshot::of(vec![Layer::Image(image.clone())]);
    let saved = snapshot.write(&file, &settings, Some(0), &Progress::default());
    if unpacks(&image) && saved.is_ok() {
        assert!(
            unpacks(&open_image(file).unwrap()),
            "saving has damaged the image"
        );
    }
});

fn unpacks(image: &Image) -> bool {
    let mut unpacked = false;
    confined(|directory| unpacked = unpack(image, directory, &Progress::default()).is_ok());
    unpacked
}
