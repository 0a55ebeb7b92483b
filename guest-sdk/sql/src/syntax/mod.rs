//! Spark's syntax. sqlparser parses queries and expressions, and this module adds what Spark spells differently.

mod data_types;
mod dialect;
pub mod json_schema;
mod rewrites;
mod statements;
mod tokens;

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Ident, Query};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token};

pub use self::data_types::Columns;
pub use self::statements::*;
pub use self::tokens::too_long;
use crate::error::{Error, Result, error};

/// How deep the parser may recurse. A pair of brackets or a subquery takes one or two levels.
const MAX_RECURSION: usize = 200;

/// Parses a whole text as what `parse` reads.
pub fn parse<T>(text: &str, parse: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    let parser = Parser::new(&dialect::Spark).with_recursion_limit(MAX_RECURSION);
    let mut parser = parser.with_tokens_with_locations(rewrites::apply(tokens::tokenize(text)?)?);
    let parsed = parse(&mut parser)?;
    while parser.consume_token(&Token::SemiColon) {}
    match parser.next_token() {
        next if next.token == Token::EOF => Ok(parsed),
        next => {
            Err(error!("PARSE_SYNTAX_ERROR", "the statement cannot go on with `{}`", next.token)
                .at(next.span))
        }
    }
}

pub fn parse_query(text: &str) -> Result<Box<Query>> {
    parse(text, |parser| Ok(parser.parse_query()?))
}

/// The parts of a name such as `sales.orders`.
pub fn parse_name(text: &str) -> Result<Name> {
    parse(text, |parser| Ok(crate::analysis::parts(&parser.parse_object_name(false)?)))
}

/// The parts of a column's name as DataFrames write it: any text, cut at the dots that are outside backticks.
pub fn column_name(text: &str) -> Result<Name> {
    let (mut parts, mut letters, mut is_quoted) = (vec![String::new()], text.chars().peekable(), false);
    while let Some(letter) = letters.next() {
        match letter {
            '.' if !is_quoted => parts.push(String::new()),
            '`' if !is_quoted || letters.next_if_eq(&'`').is_none() => is_quoted = !is_quoted,
            _ => parts.last_mut().expect("there is one").push(letter),
        }
    }
    if is_quoted {
        return Err(error!("INVALID_ATTRIBUTE_NAME_SYNTAX", "a backtick in {text} is never closed"));
    }
    Ok(parts.into_iter().map(Ident::new).collect())
}

pub fn parse_type(text: &str) -> Result<DataType> {
    parse(text, data_types::data_type).map_err(Error::without_place)
}

/// Parses a schema such as `id INT, name STRING`, a type, or either as Spark's JSON.
pub fn parse_schema(text: &str) -> Result<DataType> {
    if text.trim_start().starts_with(['{', '"']) {
        return crate::types::canonical(&json_schema::parse(text)?);
    }
    parse_type(text).or_else(|_| {
        parse(text, data_types::columns).map(crate::types::structure).map_err(Error::without_place)
    })
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return tokens::too_deep();
        };
        let place = || {
            let (message, place) = text.rsplit_once(" at Line: ")?;
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        };
        let (message, start) = place().unwrap_or((&text, Location::empty()));
        let message = message
            .replace("Expected: ", "expected ")
            .replace("found: EOF", "and the statement ends")
            .replace("found: ", "and found ");
        Self::within(&message)
            .unwrap_or_else(|| Self::new("PARSE_SYNTAX_ERROR", message))
            .at(Span::new(start, start))
    }
}
