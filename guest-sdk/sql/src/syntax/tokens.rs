//! Spark's literals among sqlparser's tokens, and the limits on a statement's size.

use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use nmhost_protocol::session::MAX_STATEMENT_BYTES;
use nmhost_protocol::units::Size;

use super::dialect::Spark;
use crate::error::{Error, Result, error};

/// The parser reads `a + b + c` in a loop, but the tree that it makes is as deep as the chain is long.
const MAX_CHAIN: usize = 5000;
const MAX_BRACKETS: usize = 64;

pub fn too_deep() -> Error {
    error!(
        "STATEMENT_TOO_COMPLEX",
        "the statement is nested too deeply; split it with views that you cache, or with tables"
    )
}

pub fn too_long() -> Error {
    let limit = Size(MAX_STATEMENT_BYTES as u64);
    error!(
        "STATEMENT_TOO_LONG",
        "the statement is longer than {limit}; put its data in a file, and query that"
    )
}

pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_STATEMENT_BYTES {
        return Err(too_long());
    }
    let raw = Tokenizer::new(&Spark, text)
        .with_unescape(false)
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    let (mut tokens, mut marks) = (Vec::<TokenWithSpan>::new(), 0);
    for TokenWithSpan { token, span } in raw {
        let touches = tokens.last().is_some_and(|last| last.span.end == span.start);
        let is_word = |token: &Token, words: &[&str]| matches!(token, Token::Word(word) if word.quote_style.is_none() && words.iter().any(|it| word.value.eq_ignore_ascii_case(it)));
        let token = match token {
            Token::Whitespace(_) => continue,
            Token::SingleQuotedString(ref text) | Token::DoubleQuotedString(ref text) => {
                if let Some((_, rest)) = text.split_once("${")
                    && let Some((name, _)) = rest.split_once('}')
                    && !name.is_empty()
                    && !name.contains(char::is_whitespace)
                {
                    let what = format!(
                        "substituting the variable ${{{name}}}; write its value, or '$' || '{{{name}}}' for the text itself"
                    );
                    return Err(Error::unsupported(&what).at(span));
                }
                let quote = if matches!(token, Token::SingleQuotedString(_)) { '\'' } else { '"' };
                let is_raw = tokens.pop_if(|last| touches && is_word(&last.token, &["r"])).is_some();
                Token::SingleQuotedString(if is_raw { text.clone() } else { unescape(text, quote) })
            }
            Token::Placeholder(mark) if mark == "?" => {
                marks += 1;
                Token::Placeholder(format!("?{marks}"))
            }
            Token::Number(digits, true) => Token::Number(digits + "L", false),
            suffix if touches && is_word(&suffix, &["l", "s", "y", "d", "f", "bd"]) => {
                if let Some(TokenWithSpan { token: Token::Number(digits, _), span: number }) =
                    tokens.last_mut()
                {
                    (*digits, number.end) =
                        (format!("{digits}{}", suffix.to_string().to_uppercase()), span.end);
                    continue;
                }
                suffix
            }
            Token::Word(mut word) if word.quote_style.is_some() => {
                word.value = word.value.replace("``", "`");
                Token::Word(word)
            }
            other => other,
        };
        tokens.push(TokenWithSpan { token, span });
    }
    check_depth(&tokens).map(|()| tokens)
}

/// Bounds the depth of the tree from above, by counting the operators that could lie on one path of it.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use datafusion::sql::sqlparser::keywords::Keyword::*;
    /// Within one pair of brackets, or one `CASE`: set operators, the operators since the last comma or branch, and the deepest brackets among those.
    #[derive(Default)]
    struct Level {
        is_case: bool,
        unions: usize,
        chain: usize,
        inner: usize,
        deepest: usize,
    }
    let starts_case = |at: usize| at == 0 || tokens[at - 1].token != Token::Period;
    // After an operator, `when` would be a column.
    let (mut levels, mut follows_value) = (vec![Level::default()], false);
    for (at, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        let keyword = if let Token::Word(word) = token { word.keyword } else { NoKeyword };
        let in_case = levels.last().is_some_and(|level| level.is_case);
        let closed = levels.len() > 1
            && (matches!(token, Token::RParen | Token::RBracket) || (in_case && keyword == END));
        let inner =
            closed.then(|| levels.pop()).flatten().map_or(0, |level| level.unions + level.deepest + 1);
        let level = levels.last_mut().expect("the outermost stays");
        level.inner = level.inner.max(inner);
        match token {
            Token::Comma => (level.chain, level.inner) = (0, 0),
            _ if in_case && keyword == WHEN && follows_value => (level.chain, level.inner) = (0, 0),
            Token::Word(word) if matches!(word.keyword, UNION | EXCEPT | INTERSECT | MINUS) => {
                (level.unions, level.chain, level.inner) = (level.unions + 1, 0, 0)
            }
            Token::Word(word) => level.chain += usize::from(word.keyword != NoKeyword),
            Token::Number(..)
            | Token::SingleQuotedString(_)
            | Token::Period
            | Token::RParen
            | Token::LParen => {}
            _ => level.chain += 1,
        }
        level.deepest = level.deepest.max(level.chain + level.inner);
        if level.unions + level.deepest > MAX_CHAIN || levels.len() > MAX_BRACKETS {
            return Err(too_deep().at(*span));
        } else if matches!(token, Token::LParen | Token::LBracket) || (keyword == CASE && starts_case(at)) {
            levels.push(Level { is_case: keyword == CASE, ..Level::default() });
        }
        follows_value = matches!(token, Token::Number(..) | Token::SingleQuotedString(_) | Token::RParen)
            || matches!(token, Token::Word(_) if matches!(keyword, NoKeyword | NULL | TRUE | FALSE | END));
    }
    Ok(())
}

fn unescape(raw: &str, quote: char) -> String {
    let (mut units, mut rest) = (Vec::<u16>::new(), raw);
    while let Some(letter) = rest.chars().next() {
        rest = &rest[letter.len_utf8()..];
        let number = |range: std::ops::Range<usize>, radix| {
            let digits =
                rest.get(range.clone()).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
            Some((u32::from_str_radix(digits, radix).ok()?, range.end))
        };
        let (code, used) = match (letter, rest.chars().next()) {
            ('\\', Some(next)) => {
                let numbered = match next {
                    'u' => number(1..5, 16),
                    'U' => number(1..9, 16),
                    '0' | '1' => number(0..3, 8),
                    _ => None,
                };
                // `LIKE` needs the backslash before its wildcards.
                units.extend(matches!(next, '%' | '_').then_some(u16::from(b'\\')));
                let named = "0bnrtZ".find(next).map(|place| [0, 8, 10, 13, 9, 26][place]);
                numbered.unwrap_or((named.unwrap_or(next.into()), next.len_utf8()))
            }
            _ => (letter.into(), usize::from(letter == quote)),
        };
        rest = rest.get(used..).unwrap_or_default();
        match char::from_u32(code) {
            Some(letter) => units.extend(letter.encode_utf16(&mut [0; 2]).iter()),
            None => units.push(code as u16),
        }
    }
    String::from_utf16_lossy(&units)
}
