//! System calls that need `unsafe`, behind safe functions.
