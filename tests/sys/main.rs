//! The parts that differ from one architecture to another. `make test-aarch64` runs these too.

mod stub;
mod vm;
