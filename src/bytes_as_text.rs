//! A serde form for paths and values that need not be UTF-8: text with `%XX` escapes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serializer};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub fn serialize<S: Serializer>(value: &impl AsRef<OsStr>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&percent_encode(value.as_ref().as_bytes(), ESCAPED))
}

pub fn deserialize<'de, D: Deserializer<'de>, T: From<OsString>>(from: D) -> Result<T, D::Error> {
    let text = String::deserialize(from)?;
    Ok(OsString::from_vec(percent_decode_str(&text).collect()).into())
}
