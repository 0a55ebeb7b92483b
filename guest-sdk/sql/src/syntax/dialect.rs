//! sqlparser's Spark dialect, with Spark's precedences, intervals, types and more of its syntax.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Ident, ObjectName, TrimWhereField, Value,
};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence, SparkSqlDialect};
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::data_types::data_type;
use crate::types;

const UNITS: [&str; 9] =
    ["year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];

#[derive(Debug)]
pub struct Spark;

macro_rules! supports {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Spark {
    supports! {
        supports_filter_during_aggregation supports_group_by_expr supports_group_by_with_modifier supports_lambda_functions
        supports_select_wildcard_except supports_nested_comments supports_values_as_table_factor supports_bang_not_operator
        supports_select_item_multi_column_alias supports_cte_without_as supports_pipe_operator
        supports_string_literal_backslash_escape supports_string_literal_concatenation supports_order_by_all
        supports_window_clause_named_window_reference supports_window_function_null_treatment_arg
        supports_parens_around_table_factor supports_table_sample_before_alias supports_bitwise_shift_operators
        supports_from_first_select allow_extract_custom
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '`'
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_'
    }

    fn is_table_factor_alias(&self, explicit: bool, keyword: &Keyword, _: &mut Parser) -> bool {
        use Keyword::*;
        explicit
            || !RESERVED_FOR_TABLE_ALIAS.contains(keyword)
            || matches!(keyword, TOP | SAMPLE | OUTPUT | START | FORMAT | SETTINGS | OPEN)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(match parser.peek_token_ref().token {
            Token::StringConcat => self.prec_value(Precedence::PlusMinus),
            Token::ShiftLeft | Token::ShiftRight => self.prec_value(Precedence::PlusMinus) - 1,
            _ => return None,
        }))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        if parser.consume_token(&Token::DoubleColon) {
            return Some(cast(CastKind::Cast, left.clone(), parser));
        } else if parser.consume_tokens(&[Token::ShiftRight, Token::Gt]) {
            let (left, op) = (Box::new(left.clone()), BinaryOperator::Custom(">>>".into()));
            return Some(parser.parse_subexpr(precedence).map(|right| Expr::BinaryOp {
                left,
                op,
                right: Box::new(right),
            }));
        }
        SparkSqlDialect.parse_infix(parser, left, precedence)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let [first, second, third] = parser.peek_tokens_ref().map(|token| &token.token);
        let Token::Word(word) = first else { return None };
        let (name, is_call) = (word.value.to_lowercase(), *second == Token::LParen);
        let starts_query = matches!(third, Token::LParen)
            || matches!(third, Token::Word(word) if matches!(word.keyword, Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::FROM));
        Some(match &*name {
            _ if word.quote_style.is_some() => return None,
            "cast" | "try_cast" if is_call => {
                cast_call(parser, if name == "cast" { CastKind::Cast } else { CastKind::TryCast })
            }
            "interval"
                if matches!(
                    second,
                    Token::Number(..) | Token::SingleQuotedString(_) | Token::Minus | Token::Plus
                ) =>
            {
                interval(parser)
            }
            "date" | "timestamp" | "timestamp_ltz" | "timestamp_ntz"
                if matches!(second, Token::SingleQuotedString(_)) =>
            {
                let prefix = ident(parser.next_token());
                parser.parse_value().map(|text| Expr::Prefixed { prefix, value: Box::new(Expr::Value(text)) })
            }
            "ceil" | "floor" | "array" | "map" | "convert" if is_call => call(parser),
            "struct" if is_call => structure(parser),
            "exists" if is_call && !starts_query => call(parser),
            "position" if is_call && !has_keyword(parser, Keyword::IN) => call(parser),
            "trim" if is_call && !has_keyword(parser, Keyword::FROM) => call(parser),
            "trim" if is_call && let Some(side) = side_without_characters(parser) => {
                trim_spaces(parser, side)
            }
            _ => return None,
        })
    }
}

fn ident(word: TokenWithSpan) -> Ident {
    Ident::with_span(word.span, word.token.to_string().to_lowercase())
}

/// Parses a call that sqlparser would give a syntax of its own.
fn call(parser: &mut Parser) -> Result<Expr, ParserError> {
    let name = ident(parser.next_token());
    parser.parse_function(ObjectName::from(vec![name]))
}

/// `struct(a, b AS c, t.*)`
fn structure(parser: &mut Parser) -> Result<Expr, ParserError> {
    let field = |parser: &mut Parser| {
        let value = parser.parse_wildcard_expr()?;
        match parser.parse_keyword(Keyword::AS) || matches!(parser.peek_token_ref().token, Token::Word(_)) {
            true => Ok(Expr::Named { expr: Box::new(value), name: parser.parse_identifier()? }),
            false => Ok(value),
        }
    };
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let values = parser.parse_comma_separated0(field, Token::RParen)?;
    parser.expect_token(&Token::RParen).map(|_| Expr::Struct { values, fields: Vec::new() })
}

/// The side in `trim(LEADING FROM a)`, which sqlparser takes only with characters before `FROM`.
fn side_without_characters(parser: &Parser) -> Option<TrimWhereField> {
    let keyword = |ahead| match &parser.peek_nth_token_ref(ahead).token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    };
    match (keyword(2), keyword(3)) {
        (Keyword::BOTH, Keyword::FROM) => Some(TrimWhereField::Both),
        (Keyword::LEADING, Keyword::FROM) => Some(TrimWhereField::Leading),
        (Keyword::TRAILING, Keyword::FROM) => Some(TrimWhereField::Trailing),
        _ => None,
    }
}

fn trim_spaces(parser: &mut Parser, side: TrimWhereField) -> Result<Expr, ParserError> {
    (0..4).for_each(|_| parser.advance_token());
    let expr = Box::new(parser.parse_expr()?);
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Trim { expr, trim_where: Some(side), trim_what: None, trim_characters: None })
}

/// Whether the call ahead has a keyword within its first argument, as `position(a IN b)` does.
fn has_keyword(parser: &Parser, keyword: Keyword) -> bool {
    let mut depth = 0;
    for ahead in 1.. {
        match &parser.peek_nth_token_ref(ahead).token {
            Token::LParen => depth += 1,
            Token::RParen if depth > 1 => depth -= 1,
            Token::Word(word) if depth == 1 && word.keyword == keyword => return true,
            Token::Comma if depth > 1 => {}
            Token::Comma | Token::RParen | Token::EOF => break,
            _ => {}
        }
    }
    false
}

fn cast_call(parser: &mut Parser, kind: CastKind) -> Result<Expr, ParserError> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let value = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::AS)?;
    let cast = cast(kind, value, parser)?;
    parser.expect_token(&Token::RParen).map(|_| cast)
}

/// The tree holds the type as text, since sqlparser's types are not Spark's.
fn cast(kind: CastKind, value: Expr, parser: &mut Parser) -> Result<Expr, ParserError> {
    let span = parser.peek_token_ref().span;
    let to = data_type(parser).map_err(|error| ParserError::ParserError(format!("{error}{}", span.start)))?;
    let data_type =
        DataType::Custom(ObjectName::from(vec![Ident::with_span(span, types::ddl(&to))]), Vec::new());
    Ok(Expr::Cast { kind, expr: Box::new(value), data_type, format: None })
}

/// Gives the words of an interval as one text, such as `1 day -2 hours`, or `1-2 year to month`.
fn interval(parser: &mut Parser) -> Result<Expr, ParserError> {
    let is_unit = |token: &Token| {
        UNITS.contains(&token.to_string().to_lowercase().trim_end_matches('s'))
            && matches!(token, Token::Word(_))
    };
    let (prefix, mut words) = (ident(parser.next_token()), Vec::new());
    loop {
        let signs = usize::from(matches!(parser.peek_token_ref().token, Token::Minus | Token::Plus));
        let (Token::Number(amount, _) | Token::SingleQuotedString(amount)) =
            &parser.peek_nth_token_ref(signs).token
        else {
            break;
        };
        let (amount, has_unit) =
            (amount.trim().to_owned(), is_unit(&parser.peek_nth_token_ref(signs + 1).token));
        if !has_unit && !words.is_empty() {
            break;
        }
        let is_negative = parser.peek_token_ref().token == Token::Minus;
        (0..=signs).for_each(|_| parser.advance_token());
        words.push(match amount.strip_prefix('-') {
            Some(positive) if is_negative => positive.into(),
            _ => format!("{}{amount}", if is_negative { "-" } else { "" }),
        });
        if !has_unit {
            break;
        }
        words.push(parser.next_token().to_string());
        if parser.parse_keyword(Keyword::TO) {
            words.push(format!("to {}", parser.next_token()));
        }
    }
    if words.is_empty() {
        return parser.expected("an amount and a unit", parser.peek_token());
    }
    Ok(Expr::Prefixed {
        prefix,
        value: Box::new(Expr::value(Value::SingleQuotedString(words.join(" ").to_lowercase()))),
    })
}
