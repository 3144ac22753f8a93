//! Which proxy a request goes through.

use anyhow::{Context as _, Result};
use reqwest::{NoProxy, Proxy};

use super::context::Context;
use crate::config::registries::PROXY_SCHEMES;
use crate::environment::Environment;

/// The job's proxies, else the one in `pyxis.toml`, else those of enroot.conf. This machine is
/// always reached directly.
pub fn proxies(context: &Context) -> Result<Vec<Proxy>> {
    let (job, enroot) = (&context.environment, &context.enroot);
    let lists = [job, enroot].map(|variables| variable(variables, "no_proxy"));
    let lists = lists.iter().flatten().map(|(_, list)| *list);
    let lists = lists.chain(context.settings.no_proxy.iter().map(String::as_str));
    let entries = lists.flat_map(|list| list.split([',', ' ', '\t']));
    let direct: Vec<_> = entries.filter(|entry| !entry.is_empty()).collect();
    if direct.contains(&"*") {
        return Ok(Vec::new());
    }
    let direct = direct.join(",").replace("*.", ".") + ",localhost,127.0.0.0/8,::1";
    let site = (context.settings.proxy.as_ref()).map(|url| ("proxy".to_owned(), url.0.as_str()));
    let mut proxies = Vec::new();
    for name in ["https_proxy", "http_proxy"] {
        let named_in = |set| variable(set, name).or_else(|| variable(set, "all_proxy"));
        let Some((source, url)) = named_in(job).or(site.clone()).or(named_in(enroot)) else {
            continue;
        };
        let scheme = url.split_once("://").map_or("http", |(scheme, _)| scheme);
        let proxy = match name {
            _ if !PROXY_SCHEMES.contains(&&*scheme.to_ascii_lowercase()) => None,
            "https_proxy" => Proxy::https(url).ok(),
            _ => Proxy::http(url).ok(),
        };
        // The URL may hold a password.
        let proxy = proxy.with_context(|| {
            format!("{source} is not of the form http://HOST:PORT or socks5h://HOST:PORT")
        })?;
        proxies.push(proxy.no_proxy(NoProxy::from_string(&direct)));
    }
    Ok(proxies)
}

/// The spelling that is set, in lower case or else in upper case, and its value.
fn variable<'a>(variables: &'a Environment, name: &str) -> Option<(String, &'a str)> {
    let spellings = [name.to_owned(), name.to_uppercase()];
    spellings.into_iter().find_map(|name| {
        let value = variables.text(&name)?.trim();
        (!value.is_empty()).then_some((name, value))
    })
}
