//! URLs, which are taken apart as Java's `URI` does it, without being normalised.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::Scalar;
use super::encodings::{from_hex, hex_digits};
use crate::error::{Result, bail, error, excerpt, refuse};

pub const FUNCTIONS: &[Scalar] = &[
    ("url_encode", 1..=1, |call| call.total(encode)),
    ("try_url_decode", 1..=1, |call| call.total(decode)),
    ("url_decode", 1..=1, |call| {
        call.partial(|text: &str| {
            decode(text).ok_or_else(|| {
                error!(
                    "CANNOT_DECODE_URL",
                    "'{}' has a bad % escape; use try_url_decode to get NULL",
                    excerpt(text, 200)
                )
            })
        })
    }),
    ("parse_url try_parse_url", 2..=3, |call| {
        let nulls_errors = call.name == "try_parse_url";
        let part = move |url: &str, part: &str| match Url::parse(url) {
            None if !nulls_errors => {
                bail!(
                    "INVALID_URL",
                    "'{}' is not a valid URL; use try_parse_url to get NULL",
                    excerpt(url, 200)
                )
            }
            url => Ok(url.and_then(|url| url.part(part))),
        };
        match call.args.len() {
            2 => call.partial(part),
            _ => call.partial(move |url: &str, name: &str, key: &str| match name {
                "QUERY" => part(url, name)?.map_or(Ok(None), |query| parameter(&query, key)),
                _ => Ok(None),
            }),
        }
    }),
];

fn encode(text: &str) -> String {
    let mut encoded = String::new();
    for byte in text.bytes() {
        match byte {
            b' ' => encoded.push('+'),
            _ if byte.is_ascii_alphanumeric() || b".-*_".contains(&byte) => encoded.push(byte.into()),
            _ => encoded.extend(['%'].into_iter().chain(hex_digits(byte))),
        }
    }
    encoded
}

fn decode(text: &str) -> Option<String> {
    let spaced = text.replace('+', " ");
    let mut pieces = spaced.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.extend(from_hex(digits)?.into_iter().chain(rest.bytes()));
    }
    Some(String::from_utf8_lossy(&bytes).into())
}

fn parameter(query: &str, key: &str) -> Result<Option<String>> {
    // Spark takes the key as a regular expression.
    if key.contains(|letter| r"\[](){}*+?|^$&".contains(letter)) {
        refuse!("parse_url with the key '{key}'; use regexp_extract on the QUERY");
    }
    Ok(query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')).map(String::from))
}

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

fn cut(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let is_illegal =
            |letter: char| letter.is_control() || letter.is_whitespace() || "\"<>\\^`{|}".contains(letter);
        let (rest, fragment) = cut(text, '#');
        if text.contains(is_illegal) || decode(text).is_none() || fragment.is_some_and(|it| it.contains('#'))
        {
            return None;
        }
        let (scheme, rest) = match rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            Some((scheme, rest)) => {
                let is_valid = scheme.starts_with(|it: char| it.is_ascii_alphabetic())
                    && scheme.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
                (is_valid && !rest.is_empty()).then_some((Some(scheme), rest))?
            }
            None => (None, rest),
        };
        if scheme.is_some() && !rest.starts_with('/') {
            return Some(Self { scheme, fragment, ..Self::default() });
        } else if rest == "//" && fragment.is_none() {
            return None;
        }
        let (rest, query) = cut(rest, '?');
        let (authority, path) =
            rest.strip_prefix("//").map_or(("", rest), |it| it.split_at(it.find('/').unwrap_or(it.len())));
        let url = Self {
            scheme,
            authority: Some(authority).filter(|it| !it.is_empty()),
            path: Some(path),
            query,
            fragment,
        };
        (!path.contains(['[', ']']) && (!authority.contains(['[', ']']) || url.server().is_some()))
            .then_some(url)
    }

    /// The user and the host. An authority that is not a valid server's has neither.
    fn server(&self) -> Option<(Option<&'a str>, &'a str)> {
        let authority = self.authority?;
        let (user, rest) =
            authority.split_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
        let (host, port) = rest.rsplit_once(':').filter(|_| !rest.ends_with(']')).unwrap_or((rest, ""));
        let is_label = |label: &str| {
            !label.is_empty()
                && label.trim_matches('-') == label
                && label.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
        };
        let name = host.strip_suffix('.').unwrap_or(host);
        let is_name = name.split('.').all(is_label)
            && name.rsplit_once('.').is_none_or(|(_, last)| last.starts_with(char::is_alphabetic));
        let is_address = match host.strip_prefix('[') {
            Some(address) => address.strip_suffix(']')?.parse::<Ipv6Addr>().is_ok(),
            None => host.parse::<Ipv4Addr>().is_ok(),
        };
        ((is_name || is_address) && port.bytes().all(|digit| digit.is_ascii_digit())).then_some((user, host))
    }

    fn part(&self, name: &str) -> Option<String> {
        let part = match name {
            "PROTOCOL" => self.scheme,
            "AUTHORITY" => self.authority,
            "USERINFO" => self.server()?.0,
            "HOST" => Some(self.server()?.1),
            "FILE" if let Some(query) = self.query => return Some(format!("{}?{query}", self.path?)),
            "PATH" | "FILE" => self.path,
            "QUERY" => self.query,
            "REF" => self.fragment,
            _ => None,
        };
        part.map(String::from)
    }
}
