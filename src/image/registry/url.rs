//! Downloads a file from any web server, with the proxies, the trust and the retries of a pull.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use reqwest::blocking::Request;
use reqwest::{Method, Url};

use super::address::host_of;
use super::context::Context;
use super::failure::Failure;
use super::response;
use super::retry::Backoff;
use super::transport::Transport;
use crate::config::site::Site;
use crate::environment::Environment;

/// Fills `file`. `watch` is called before each write, and can stop the download.
pub fn download_url(
    url: &str,
    mut file: &File,
    (site, environment): (&Site, &Environment),
    watch: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let url = Url::parse(url).context("it is not a valid URL")?;
    let context = Arc::new(Context::new(site, environment)?);
    let transport = Transport::new(&host_of(&url).parse()?, &context)?;
    let mut buffer = vec![0; 256 << 10];
    let attempt = |wait| -> Result<(), Failure> {
        let mut answer = transport.send(Request::new(Method::GET, url.clone()), wait, |_| None)?;
        if !answer.status().is_success() {
            return Err(response::status_failure(&answer));
        }
        (file.set_len(0).and_then(|()| file.rewind())).context("cannot write in the store")?;
        loop {
            match (answer.read(&mut buffer)).map_err(|error| response::broken(&answer, &error))? {
                0 => return Ok(()),
                count => watch().and_then(|()| Ok(file.write_all(&buffer[..count])?))?,
            }
        }
    };
    Ok(Backoff::new(context.limits.retries).repeat(attempt)?)
}
