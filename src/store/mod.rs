//! A user's images and containers on this machine's disk.
