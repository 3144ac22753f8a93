//! The `WWW-Authenticate` header.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Challenge {
    Basic,
    Bearer {
        realm: String,
        service: Option<String>,
        scope: Option<String>,
    },
}

impl Challenge {
    /// The best challenge in the headers' values, joined by commas.
    pub fn parse(mut rest: &str) -> Option<Self> {
        let is_separator = |c: char| c == ',' || c.is_whitespace();
        let (mut scheme, mut has_basic) = ("", false);
        let (mut realm, mut service, mut scope) = (None, None, None);
        loop {
            rest = rest.trim_start_matches(is_separator);
            if rest.is_empty() {
                break;
            }
            let end = rest.find(|c| c == '=' || is_separator(c));
            let (name, after) = rest.split_at(end.unwrap_or(rest.len()));
            let Some(value) = after.trim_start().strip_prefix('=') else {
                (scheme, rest) = (name, after);
                has_basic |= scheme.eq_ignore_ascii_case("basic");
                continue;
            };
            rest = value.trim_start();
            let value = Some(take_value(&mut rest));
            match name.to_ascii_lowercase().as_str() {
                _ if !scheme.eq_ignore_ascii_case("bearer") => {}
                "realm" => realm = value,
                "service" => service = value,
                "scope" => scope = value,
                _ => {}
            }
        }
        let bearer = realm.map(|realm| Self::Bearer {
            realm,
            service,
            scope,
        });
        bearer.or(has_basic.then_some(Self::Basic))
    }
}

fn take_value(rest: &mut &str) -> String {
    let Some(quoted) = rest.strip_prefix('"') else {
        let (value, after) = rest.split_once([',', ' ']).unwrap_or((rest, ""));
        *rest = after;
        return value.into();
    };
    let (mut characters, mut value) = (quoted.chars(), String::new());
    while let Some(c) = characters.next().filter(|&c| c != '"') {
        value.extend(if c == '\\' {
            characters.next()
        } else {
            Some(c)
        });
    }
    *rest = characters.as_str();
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn challenges() {
        let bearer = |service: Option<&str>, scope: Option<&str>| Challenge::Bearer {
            realm: "https://a/t?x=1".into(),
            service: service.map(Into::into),
            scope: scope.map(Into::into),
        };
        for (header, expected) in [
            (r#"Basic realm="Bearer x""#, Some(Challenge::Basic)),
            ("BASIC", Some(Challenge::Basic)),
            (
                r#"Bearer realm="https://a/t?x=1",service="a\"b",scope="repository:r:pull,push""#,
                Some(bearer(Some("a\"b"), Some("repository:r:pull,push"))),
            ),
            (
                r#"Negotiate abc==, bearer Realm = https://a/t?x=1, Basic realm="other""#,
                Some(bearer(None, None)),
            ),
            ("Bearer", None),
            ("=\"", None),
            ("", None),
        ] {
            assert_eq!(Challenge::parse(header), expected, "{header}");
        }
    }
}
