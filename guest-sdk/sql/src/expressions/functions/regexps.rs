//! Functions that match regular expressions.

use super::Scalar;
use super::building::{in_capitals, within_limit, written};
use super::substrings::offset_after;
use crate::error::{Result, bail, error};
use crate::expressions::java_regex::JavaRegex;

pub const FUNCTIONS: &[Scalar] = &[
    ("rlike regexp regexp_like", 2..=2, |call| {
        let regex = call.compiler(1, JavaRegex::new)?;
        call.partial(move |text: &str, pattern: &str| regex.get(pattern)?.is_match(text)).map(in_capitals)
    }),
    ("regexp_extract", 2..=3, |call| {
        let regex = call.compiler(1, JavaRegex::new)?;
        call.defaulting(2, written(1)).partial(move |text: &str, pattern: &str, group: i32| {
            extract(&*regex.get(pattern)?, text, group, false)
                .map(|mut found| found.pop().unwrap_or_default())
        })
    }),
    ("regexp_extract_all", 2..=3, |call| {
        let regex = call.compiler(1, JavaRegex::new)?;
        call.defaulting(2, written(1)).partial(move |text: &str, pattern: &str, group: i32| {
            extract(&*regex.get(pattern)?, text, group, true)
        })
    }),
    ("regexp_substr", 2..=2, |call| {
        let regex = call.compiler(1, JavaRegex::new)?;
        call.partial(move |text: &str, pattern: &str| {
            extract(&*regex.get(pattern)?, text, 0, false)
                .map(|mut found| found.pop().filter(|it| !it.is_empty()))
        })
    }),
    ("regexp_count", 2..=2, |call| {
        let regex = call.compiler(1, JavaRegex::new)?;
        call.partial(move |text: &str, pattern: &str| {
            extract(&*regex.get(pattern)?, text, 0, true).map(|found| found.len() as i32)
        })
    }),
    ("regexp_instr", 2..=3, |call| {
        let regex = call.compiler(1, JavaRegex::new)?;
        // Spark ignores the group, and counts as Java does.
        call.defaulting(2, written(0)).partial(move |text: &str, pattern: &str, _: i32| {
            let place = regex
                .get(pattern)?
                .first(text, |found| text[..found.start].encode_utf16().count() as i32 + 1);
            place.map(Option::unwrap_or_default)
        })
    }),
    ("regexp_replace", 3..=4, |call| {
        let regex = call.compiler(1, JavaRegex::new)?;
        call.defaulting(3, written(1)).partial(move |text: &str, pattern: &str, new: &str, from: i32| {
            replace(&*regex.get(pattern)?, text, new, from)
        })
    }),
    ("split", 2..=3, |call| {
        let regex = call.compiler(1, JavaRegex::new)?;
        call.defaulting(2, written(-1)).partial(move |text: &str, pattern: &str, limit: i32| {
            split(
                &*regex.get(pattern)?,
                text,
                if limit > 0 { limit as usize } else { usize::MAX },
                pattern.is_empty(),
            )
        })
    }),
];

fn extract(regex: &JavaRegex, text: &str, group: i32, wants_all: bool) -> Result<Vec<String>> {
    let mut parts = Vec::new();
    regex.each(text, |found| {
        if !usize::try_from(group).is_ok_and(|group| group < regex.groups()) {
            bail!(
                "INVALID_PARAMETER_VALUE.REGEX_GROUP_INDEX",
                "the pattern has no group {group}; give one from 0 to {}",
                regex.groups() - 1
            );
        }
        parts.push(found.group(group as usize).into());
        Ok(wants_all)
    })?;
    Ok(parts)
}

fn split(regex: &JavaRegex, text: &str, limit: usize, is_by_letter: bool) -> Result<Vec<String>> {
    if is_by_letter && !text.is_empty() {
        let starts =
            Vec::from_iter(text.char_indices().map(|(offset, _)| offset).take(limit).chain([text.len()]));
        return Ok(starts.windows(2).map(|part| text[part[0]..part[1]].into()).collect());
    }
    let (mut parts, mut from) = (Vec::new(), 0);
    regex.each(text, |found| {
        let has_room = parts.len() + 1 < limit;
        if has_room && found.end > 0 {
            parts.push(text[from..found.start].into());
            from = found.end;
        }
        Ok(has_room)
    })?;
    parts.push(text[from..].into());
    Ok(parts)
}

fn replace(regex: &JavaRegex, text: &str, new: &str, place: i32) -> Result<String> {
    if place < 1 {
        bail!("DATATYPE_MISMATCH", "the position of regexp_replace counts from 1, and is {place}");
    }
    let (kept, text) = text.split_at(offset_after(text, place as usize - 1));
    if place > 1 && text.is_empty() {
        return Ok(kept.into());
    }
    let (mut result, mut from) = (String::from(kept), 0);
    regex.each(text, |found| {
        result += &text[from..found.start];
        from = found.end;
        let mut rest = new;
        while let Some(mark) = rest.find(['\\', '$']) {
            result += &rest[..mark];
            let after = &rest[mark + 1..];
            let part = match rest[mark..].starts_with('$') {
                true => group_reference(regex, after).map(|(group, rest)| (found.group(group), rest)),
                false => after.chars().next().map(|letter| after.split_at(letter.len_utf8())),
            };
            let piece;
            (piece, rest) = part.ok_or_else(|| {
                error!("INVALID_REGEXP_REPLACE", r"in the replacement '{new}', $ must name a group of the pattern, and \ must come before a character")
            })?;
            within_limit(result.len() as u64 + piece.len() as u64)?;
            result += piece;
        }
        result += rest;
        within_limit(result.len() as u64).map(|_| true)
    })?;
    Ok(result + &text[from..])
}

/// Reads `{name}`, or as many digits as still number a group. It also gives what follows.
fn group_reference<'t>(regex: &JavaRegex, text: &'t str) -> Option<(usize, &'t str)> {
    if let Some(named) = text.strip_prefix('{') {
        let (name, rest) = named.split_once('}')?;
        return Some((regex.group_named(name)?, rest));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let group = |count: usize| {
        Some((text[..count].parse().ok().filter(|group| *group < regex.groups())?, &text[count..]))
    };
    (1..=digits).map_while(group).last()
}
