//! A server's own words for an error, made safe to print.

use reqwest::blocking::Response;
use reqwest::header::HeaderValue;
use serde_json::Value;

use super::address::host_of;
use super::failure::Failure;
use super::response::{MAX_ERROR_BODY, body};

const MAX_CHARACTERS: usize = 300;

/// Adds the words of `answer` to `failure`. A server may quote the request, so they end before the
/// `authorization` that it carried, the `secret` behind that, or the signature in its URL.
pub fn add(
    mut failure: Failure,
    answer: Response,
    authorization: Option<&HeaderValue>,
    secret: Option<&str>,
) -> Failure {
    let url = answer.url().clone();
    let header = authorization.and_then(|value| Some(value.to_str().ok()?.split_once(' ')?.1));
    let content = body(answer, MAX_ERROR_BODY).unwrap_or_default();
    let secrets = [header, secret, url.query()].into_iter().flatten();
    if let Some(words) = words(&content, secrets) {
        failure.message += &format!("; {} says: {words}", host_of(&url));
    }
    failure
}

fn words<'a>(content: &[u8], secrets: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut text = match serde_json::from_slice(content) {
        Ok(json) => in_json(&json)?,
        Err(_) => in_text(str::from_utf8(content).ok()?.trim())?.to_owned(),
    };
    for secret in secrets.filter(|secret| !secret.is_empty()) {
        // The start is enough to know it by, and is less likely to have been escaped.
        let start = secret.get(..6).unwrap_or(secret);
        text.truncate(text.find(start).unwrap_or(text.len()));
    }
    let words = text.split(|c: char| c.is_control() || c.is_whitespace());
    let text = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    // Every registry's words for a 401 add nothing to "access denied".
    let is_telling = !matches!(&*text, "" | "authentication required");
    is_telling.then(|| text.chars().take(MAX_CHARACTERS).collect())
}

/// The distribution protocol's error, or that of a token service or a gateway.
fn in_json(json: &Value) -> Option<String> {
    let error = &json["errors"][0];
    let parts = [&error["message"], &error["detail"]].map(Value::as_str);
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if !parts.is_empty() {
        return Some(parts.join(": "));
    }
    let keys = ["details", "error_description", "message", "error"];
    keys.iter().find_map(|&k| json[k].as_str()).map(Into::into)
}

/// An object store's XML, a web page's title, or plain text.
fn in_text(text: &str) -> Option<&str> {
    if !text.starts_with('<') {
        return Some(text);
    }
    let element = |tag| text.split_once(tag)?.1.split('<').next();
    ["<Message>", "<title>", "<TITLE>", "<h1>"]
        .into_iter()
        .find_map(element)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_server_is_understood() {
        for (content, expected) in [
            (
                r#"{"errors":[{"message":"denied","detail":"accept the licence"}]}"#,
                Some("denied: accept the licence"),
            ),
            (
                r#"{"errors":[{"message":"authentication required","detail":[]}]}"#,
                None,
            ),
            (r#"{"details":"account locked"}"#, Some("account locked")),
            (r#"{"error":"a","error_description":"b"}"#, Some("b")),
            ("<?xml?><Error><Message>Expired</Message>", Some("Expired")),
            (
                "\n<html><title>Blocked\r\n here</title>",
                Some("Blocked here"),
            ),
            ("quota\u{1b}[2J\npyxis: ok", Some("quota [2J pyxis: ok")),
            ("bad login me:s3cret%3Awith", Some("bad login me:")),
            ("<html></html>", None),
            ("{}", None),
            ("", None),
        ] {
            let found = words(content.as_bytes(), ["s3cret:with", ""].into_iter());
            assert_eq!(found.as_deref(), expected, "{content}");
        }
    }
}
