//! Functions that look into JSON text without a schema.

use super::Scalar;
use crate::json::{Json, Kind, Leniency};

const LENIENCY: Leniency = Leniency { nan: false, controls: true };

pub const FUNCTIONS: &[Scalar] = &[
    ("get_json_object", 2..=2, |call| call.rows(|text: &str, path: &str| extract(text, path))),
    // One column of `json_tuple`.
    ("json_field", 2..=2, |call| {
        call.rows(|text: &str, key: &str| {
            let whole = Json::parse_start(text, LENIENCY)?;
            let Kind::Object(entries) = &whole.kind else { return None };
            let (_, value) =
                entries.iter().rev().find(|(own, value)| own == key && !matches!(value.kind, Kind::Null))?;
            Some(value.copied_text().into_owned())
        })
    }),
    ("json_array_length", 1..=1, |call| {
        call.rows(|text: &str| match Json::parse_start(text, LENIENCY)?.kind {
            Kind::Array(items) => Some(items.len() as i32),
            _ => None,
        })
    }),
    ("json_object_keys", 1..=1, |call| {
        call.rows(|text: &str| match Json::parse_start(text, LENIENCY)?.kind {
            Kind::Object(entries) => {
                Some(Vec::from_iter(entries.into_iter().map(|(key, _)| key.into_owned())))
            }
            _ => None,
        })
    }),
];

enum Step<'p> {
    Key(&'p str),
    Index(u64),
    /// `[*]`
    Each,
}

/// How what a path finds is written.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Text has no quotes.
    Raw,
    Quoted,
    /// An array gives its items.
    Flat,
}

/// Gives `None` for a path that is not valid, and for `.*`, with which Spark finds nothing.
fn steps(path: &str) -> Option<Vec<Step<'_>>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let (step, after) = if let Some(dotted) = rest.strip_prefix('.') {
            let (key, after) = dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()));
            (Step::Key(Some(key.trim_start()).filter(|key| !key.is_empty() && !key.starts_with('*'))?), after)
        } else if let Some(quoted) = rest.strip_prefix("['") {
            let (key, after) = quoted.split_once("']")?;
            (
                Step::Key(
                    Some(key.trim_start()).filter(|key| !["", "*"].contains(key) && !key.contains('\''))?,
                ),
                after,
            )
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            (if index == "*" { Step::Each } else { Step::Index(index.parse().ok()?) }, after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn extract(text: &str, path: &str) -> Option<String> {
    let mut found = Vec::new();
    follow(&Json::parse_start(text, LENIENCY)?, &steps(path)?, Style::Raw, &mut found)
        .then(|| found.join(","))
}

/// Adds what the path leads to, and says whether it found anything.
fn follow(value: &Json, path: &[Step], style: Style, found: &mut Vec<String>) -> bool {
    let each = |items: &[Json], rest: &[Step], style, found: &mut Vec<String>| {
        items.iter().filter(|item| follow(item, rest, style, found)).count()
    };
    match (&value.kind, path) {
        (Kind::Text(text), []) if style == Style::Raw => found.push(text.to_string()),
        (Kind::Array(items), []) if style == Style::Flat => return each(items, &[], style, found) > 0,
        (_, []) => found.push(value.copied()),
        (Kind::Object(entries), [Step::Key(key), rest @ ..]) => {
            let mut named =
                entries.iter().filter(|(own, value)| own == key && !matches!(value.kind, Kind::Null));
            return named.any(|(_, value)| follow(value, rest, style, found));
        }
        (Kind::Array(items), [Step::Index(index), rest @ ..]) => {
            let style = if let [Step::Each, ..] = rest { Style::Quoted } else { style };
            let item = usize::try_from(*index).ok().and_then(|index| items.get(index));
            return item.is_some_and(|item| follow(item, rest, style, found));
        }
        (Kind::Array(items), [Step::Each, rest @ ..]) => {
            let (rest, inner_style, is_always_array) = match (rest, style) {
                ([Step::Each, rest @ ..], _) => (rest, Style::Flat, true),
                (_, Style::Flat) => (rest, Style::Flat, false),
                _ => (rest, Style::Quoted, style == Style::Quoted),
            };
            let mut inner = Vec::new();
            let count = each(items, rest, inner_style, &mut inner);
            if is_always_array || count > 1 {
                found.push(format!("[{}]", inner.join(",")));
            } else if count == 1 {
                found.append(&mut inner);
            }
            return count > 0;
        }
        _ => return false,
    }
    true
}
