//! The `pyxis` command.
