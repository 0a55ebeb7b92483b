//! Spark's patterns for dates and times, such as `yyyy-MM-dd`. They are Java's, less some letters.

mod read;
mod write;

use crate::error::{Error, Result, bail, error, excerpt, refuse};

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const MAX_DEPTH: usize = 16;

pub struct Pattern(Vec<Item>);

enum Item {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
    Optional(Vec<Item>),
}

impl Pattern {
    pub fn for_writing(pattern: &str) -> Result<Self> {
        Ok(Self(items(pattern, &mut pattern.chars().peekable(), 0, false)?))
    }

    pub fn for_reading(pattern: &str) -> Result<Self> {
        Ok(Self(items(pattern, &mut pattern.chars().peekable(), 0, true)?))
    }
}

fn invalid(pattern: &str, why: &str) -> Error {
    error!("INVALID_DATETIME_PATTERN", "'{}' is not a valid pattern: {why}", excerpt(pattern, 200))
}

fn items(
    pattern: &str,
    letters: &mut std::iter::Peekable<std::str::Chars>,
    depth: usize,
    is_read: bool,
) -> Result<Vec<Item>> {
    let mut found = Vec::new();
    while let Some(letter) = letters.next() {
        match letter {
            '[' if depth == MAX_DEPTH => {
                bail!("STATEMENT_TOO_COMPLEX", "a pattern's optional parts may nest {MAX_DEPTH} deep")
            }
            '[' => found.push(Item::Optional(items(pattern, letters, depth + 1, is_read)?)),
            ']' if depth > 0 => break,
            ']' | '{' | '}' | '#' => return Err(invalid(pattern, &format!("put {letter} in single quotes"))),
            '\'' if letters.next_if_eq(&'\'').is_some() => found.push(Item::Literal('\'')),
            '\'' => loop {
                match letters.next().ok_or_else(|| invalid(pattern, "a quote is not closed"))? {
                    '\'' if letters.next_if_eq(&'\'').is_none() => break,
                    quoted => found.push(Item::Literal(quoted)),
                }
            },
            _ if letter.is_ascii_alphabetic() => {
                let count = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
                check(pattern, letter, count, is_read)?;
                found.push(Item::Field(letter, count));
            }
            _ => found.push(Item::Literal(letter)),
        }
    }
    Ok(found)
}

fn check(pattern: &str, letter: char, count: usize, is_read: bool) -> Result<()> {
    let counts = match letter {
        'E' | 'F' | 'Q' | 'q' if is_read => {
            return Err(invalid(pattern, &format!("{letter} is only for formatting")));
        }
        'G' if is_read => refuse!("parsing the era G"),
        'O' => refuse!("the pattern letter O; use XXX"),
        'Z' if count == 4 => refuse!("the pattern ZZZZ; use XXX"),
        'z' if count == 4 => refuse!("the pattern zzzz; use VV or XXX"),
        'a' | 'F' => 1..=1,
        'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' => 1..=2,
        'V' => 2..=2,
        'D' | 'z' => 1..=3,
        'G' | 'M' | 'L' | 'E' | 'Q' | 'q' => 1..=4,
        'X' | 'x' | 'Z' => 1..=5,
        'y' => 1..=6,
        'S' => 1..=9,
        'Y' | 'W' | 'w' | 'u' | 'e' | 'c' => {
            return Err(invalid(
                pattern,
                &format!("Spark has dropped the letter {letter}; use y for the year, or extract for weeks"),
            ));
        }
        _ => {
            return Err(invalid(pattern, &format!("{letter} stands for nothing; put text in single quotes")));
        }
    };
    match counts.contains(&count) {
        true => Ok(()),
        false => Err(invalid(pattern, &format!("{letter} cannot stand {count} times"))),
    }
}

/// How a zone's offset is spelled.
struct OffsetStyle {
    zero_is_z: bool,
    needs_minutes: bool,
    has_seconds: bool,
    separator: &'static str,
}

impl OffsetStyle {
    fn of(letter: char, count: usize) -> Self {
        let (letter, count) = match (letter, count) {
            ('Z', 5) => ('X', 5),
            ('Z', _) => ('x', 2),
            other => other,
        };
        let separator = if matches!(count, 3 | 5) { ":" } else { "" };
        Self { zero_is_z: letter == 'X', needs_minutes: count > 1, has_seconds: count > 3, separator }
    }
}
