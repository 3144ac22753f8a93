//! SquashFS images: a reader, a writer and a FUSE server.
