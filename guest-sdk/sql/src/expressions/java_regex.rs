//! Java's regular expressions, on the regex crate. What the crate cannot match as Java does is refused.

use std::fmt::Write;

use regex::{CaptureLocations, Regex};

use crate::error::{Error, Result, error, excerpt, refuse};

const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
    "XDigit", "Space",
];

pub struct JavaRegex {
    plain: Regex,
    /// Java's `$` also matches before a line break that ends the text. In this one it matches before any.
    by_line: Option<Regex>,
}

/// A match, with its groups.
pub struct Found<'a> {
    text: &'a str,
    groups: &'a CaptureLocations,
    pub start: usize,
    pub end: usize,
}

impl<'a> Found<'a> {
    /// It is empty if the group took no part in the match.
    pub fn group(&self, index: usize) -> &'a str {
        self.groups.get(index).map_or("", |(start, end)| &self.text[start..end])
    }
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<Self> {
        let translate = |end| {
            Translator { pattern, rest: pattern, end, flags: Flags::default(), into: String::new() }.all()
        };
        let compile = |translated: &str| {
            Regex::new(translated).map_err(|error| match error {
                regex::Error::Syntax(why) => {
                    invalid(pattern, why.rsplit("error: ").next().unwrap_or_default())
                }
                _ => Error::unsupported("a regular expression that is so large; repeat its parts less often"),
            })
        };
        let (plain, by_line) = (translate(r"\z")?, translate("(?mR:$)")?);
        Ok(Self {
            by_line: (by_line != plain).then(|| compile(&by_line)).transpose()?,
            plain: compile(&plain)?,
        })
    }

    /// How many there are, with the whole match as the first.
    pub fn groups(&self) -> usize {
        self.plain.captures_len()
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.plain.capture_names().position(|known| known == Some(name))
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        if self.by_line.is_none() || !text.ends_with(LINE_ENDS) {
            return Ok(self.plain.is_match(text));
        }
        Ok(self.first(text, |_| ())?.is_some())
    }

    pub fn first<T>(&self, text: &str, read: impl Fn(Found) -> T) -> Result<Option<T>> {
        let mut first = None;
        self.each(text, |found| Ok(first.replace(read(found)).is_some()))?;
        Ok(first)
    }

    /// Visits matches for as long as `visit` gives true. Unlike the crate, Java finds an empty one right after another.
    pub fn each(&self, text: &str, mut visit: impl FnMut(Found) -> Result<bool>) -> Result<()> {
        let by_line = self.by_line.as_ref().filter(|_| text.ends_with(LINE_ENDS));
        let regex = by_line.unwrap_or(&self.plain);
        let body = text.strip_suffix("\r\n").or(text.strip_suffix(['\n', '\r']));
        let (mut groups, mut from) = (regex.capture_locations(), 0);
        while from <= text.len() {
            let span =
                regex.captures_read_at(&mut groups, text, from).map(|found| (found.start(), found.end()));
            // A match that meets no other line break cannot have taken one for the end.
            let is_sure = |body: &str| {
                span.is_none_or(|(start, end)| {
                    !body.bytes().take(end + 1).skip(start).any(|it| b"\r\n".contains(&it))
                })
            };
            if by_line.is_some() && !body.is_some_and(is_sure) {
                refuse!(r"matching $ in a text of several lines that ends with a line break; use \z");
            }
            let Some((start, end)) = span else { break };
            if !visit(Found { text, groups: &groups, start, end })? {
                break;
            }
            let next = text[end..].chars().next().filter(|_| start == end);
            // Java would go on between the two halves of such a character.
            if next.is_some_and(|it| it.len_utf16() == 2)
                && self.plain.find_at("\u{fffd}\u{fffd}", 3).is_some_and(|it| it.start() == 3)
            {
                refuse!("an empty match within a character such as an emoji; use + for *");
            }
            from = if start < end { end } else { end + next.map_or(1, char::len_utf8) };
        }
        Ok(())
    }
}

fn invalid(pattern: &str, why: &str) -> Error {
    error!(
        "INVALID_PARAMETER_VALUE.PATTERN",
        "'{}' is not a valid regular expression: {why}",
        excerpt(pattern, 200)
    )
}

#[derive(Clone, Copy, Default)]
struct Flags {
    /// Of ASCII letters only, where the crate's flag is for all.
    ignores_case: bool,
    dot_matches_all: bool,
}

enum Escape {
    Letter(char),
    Class(String),
}

struct Translator<'p> {
    pattern: &'p str,
    rest: &'p str,
    /// What `$` becomes.
    end: &'static str,
    flags: Flags,
    into: String,
}

impl<'p> Translator<'p> {
    fn next(&mut self) -> Result<char> {
        let letter = self.rest.chars().next().ok_or_else(|| invalid(self.pattern, "it ends too soon"))?;
        self.rest = &self.rest[letter.len_utf8()..];
        Ok(letter)
    }

    fn skip(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, mark: char) -> Result<&'p str> {
        let taken;
        (taken, self.rest) =
            self.rest.split_once(mark).ok_or_else(|| invalid(self.pattern, &format!("it lacks a {mark}")))?;
        Ok(taken)
    }

    fn lacking(&self, what: &str) -> Error {
        Error::unsupported(&format!(
            "{what} in a regular expression; rewrite '{}' without it",
            excerpt(self.pattern, 200)
        ))
    }

    fn all(mut self) -> Result<String> {
        let mut outer = Vec::new();
        while !self.rest.is_empty() {
            match self.next()? {
                '(' => outer.extend(self.group()?),
                ')' => {
                    self.flags = outer.pop().unwrap_or(self.flags);
                    self.into.push(')');
                }
                '[' => self.class()?,
                '.' if self.flags.dot_matches_all => self.into += "(?s:.)",
                '.' => self.into += r"[^\n\r\x{85}\x{2028}\x{2029}]",
                '$' => self.into += self.end,
                mark @ ('^' | '|') => self.into.push(mark),
                mark @ ('*' | '+' | '?' | '{') => self.quantifier(mark)?,
                '\\' if self.skip("Z") => self.into += self.end,
                '\\' if self.skip("Q") => {
                    let quoted;
                    (quoted, self.rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                    quoted.chars().for_each(|letter| self.letter(letter));
                }
                '\\' if self.rest.starts_with(['A', 'z', 'b', 'B']) => {
                    let anchor = self.next()?;
                    self.into.extend(['\\', anchor]);
                }
                '\\' => match self.escape()? {
                    Escape::Letter(letter) => self.letter(letter),
                    Escape::Class(class) => self.into += &class,
                },
                letter => self.letter(letter),
            }
        }
        Ok(self.into)
    }

    fn quantifier(&mut self, mark: char) -> Result<()> {
        self.into.push(mark);
        if mark == '{' {
            let counts = self.until('}')?;
            if !counts.bytes().all(|it| it.is_ascii_digit() || it == b',') {
                return Err(invalid(self.pattern, r"a { must start a count, or be written \{"));
            }
            self.into.extend([counts, "}"]);
        }
        if self.skip("?") {
            self.into.push('?');
        } else if self.skip("+") {
            return Err(self.lacking("a possessive quantifier"));
        }
        match self.rest.starts_with(['*', '+', '?']) {
            true => Err(invalid(self.pattern, "a quantifier follows another")),
            false => Ok(()),
        }
    }

    /// Gives the flags to go back to at the group's end, or `None` if it only sets flags.
    fn group(&mut self) -> Result<Option<Flags>> {
        let outer = self.flags;
        if !self.skip("?") {
            self.into.push('(');
        } else if ["=", "!", "<=", "<!"].iter().any(|start| self.rest.starts_with(start)) {
            return Err(self.lacking("looking ahead or behind"));
        } else if self.skip(">") {
            return Err(self.lacking("an atomic group"));
        } else if self.skip("<") {
            let name = self.until('>')?;
            self.into.extend(["(?<", name, ">"]);
        } else {
            let mut is_on = true;
            loop {
                match self.next()? {
                    '-' => is_on = false,
                    'i' => self.flags.ignores_case = is_on,
                    's' => self.flags.dot_matches_all = is_on,
                    ')' => return Ok(None),
                    ':' => break self.into += "(?:",
                    flag => return Err(self.lacking(&format!("the flag {flag}"))),
                }
            }
        }
        Ok(Some(outer))
    }

    fn class(&mut self) -> Result<()> {
        let (mut depth, mut is_first) = (1, true);
        self.into += if self.rest.starts_with('^') { "[^" } else { "[" };
        self.skip("^");
        while depth > 0 {
            let was_first = std::mem::take(&mut is_first);
            if self.skip("[") {
                (depth, is_first) = (depth + 1, true);
                self.into += if self.rest.starts_with('^') { "[^" } else { "[" };
                self.skip("^");
            } else if !was_first && self.skip("]") {
                depth -= 1;
                self.into.push(']');
            } else if self.skip("&&") {
                self.into += "&&";
            } else {
                match self.member()? {
                    Escape::Class(class) => self.into += &class,
                    Escape::Letter(first)
                        if self.rest.starts_with("-]") || self.rest.starts_with("-[") || !self.skip("-") =>
                    {
                        self.range(first, first)
                    }
                    Escape::Letter(first) => match self.member()? {
                        Escape::Letter(last) => self.range(first, last),
                        Escape::Class(_) => return Err(invalid(self.pattern, "a range ends with a class")),
                    },
                }
            }
        }
        Ok(())
    }

    fn member(&mut self) -> Result<Escape> {
        if self.skip("\\") { self.escape() } else { self.next().map(Escape::Letter) }
    }

    fn letter(&mut self, letter: char) {
        self.into.push('[');
        self.range(letter, letter);
        self.into.push(']');
    }

    fn range(&mut self, first: char, last: char) {
        let _ = write!(self.into, r"\x{{{:x}}}-\x{{{:x}}}", u32::from(first), u32::from(last));
        if self.flags.ignores_case {
            let letters = (first..=last.min('z')).filter(char::is_ascii_alphabetic);
            self.into.extend(letters.map(|letter| char::from(letter as u8 ^ 0x20)));
        }
    }

    fn escape(&mut self) -> Result<Escape> {
        let letter = self.next()?;
        let class = |members: &str| {
            Escape::Class(format!("[{}{members}]", if letter.is_uppercase() { "^" } else { "" }))
        };
        Ok(match letter {
            'd' | 'D' => class("0-9"),
            'w' | 'W' => class("0-9A-Za-z_"),
            's' | 'S' => class(r" \t-\r"),
            'h' | 'H' => class(r" \t\xA0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}"),
            'v' | 'V' => class(r"\n-\r\x85\x{2028}\x{2029}"),
            'p' | 'P' => class(&self.property()?),
            'x' if self.skip("{") => self.until('}').and_then(|digits| self.code(digits))?,
            'x' | 'u' => {
                let digits = (0..if letter == 'x' { 2 } else { 4 })
                    .map(|_| self.next())
                    .collect::<Result<String>>()?;
                self.code(&digits)?
            }
            _ if let Some(place) = "tnrfae".find(letter) => {
                Escape::Letter(b"\t\n\r\x0c\x07\x1b"[place].into())
            }
            '1'..='9' | 'k' => return Err(self.lacking("a backreference")),
            _ if letter.is_ascii_alphanumeric() => return Err(self.lacking(&format!(r"\{letter}"))),
            _ => Escape::Letter(letter),
        })
    }

    fn code(&self, digits: &str) -> Result<Escape> {
        let letter = u32::from_str_radix(digits, 16).ok().and_then(char::from_u32);
        letter.map(Escape::Letter).ok_or_else(|| self.lacking(&format!("the character code {digits}")))
    }

    fn property(&mut self) -> Result<String> {
        let name = if self.skip("{") { self.until('}')?.into() } else { self.next()?.to_string() };
        let bare = name.strip_prefix("Is").unwrap_or(&name);
        let is_category = bare.len() <= 2 && bare.starts_with(char::is_uppercase);
        let is_script = name != bare
            && [
                "Alphabetic",
                "Latin",
                "Greek",
                "Cyrillic",
                "Han",
                "Arabic",
                "Hebrew",
                "Hiragana",
                "Katakana",
                "Hangul",
                "Thai",
            ]
            .contains(&bare);
        match bare {
            "Lower" | "Upper" | "Ll" | "Lu" | "Lt" if self.flags.ignores_case => {
                Err(self.lacking("a class of one case after (?i)"))
            }
            _ if POSIX_CLASSES.contains(&&*name) => Ok(format!("[:{}:]", name.to_lowercase())),
            _ if is_category || is_script => Ok(format!(r"\p{{{bare}}}")),
            _ => Err(self.lacking(&format!("the class {name}"))),
        }
    }
}
