//! The GPUs, drivers and fabrics that a container gets.
