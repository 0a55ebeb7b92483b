//! Spells what only Spark can parse in tokens that sqlparser knows.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::dialect::Spark;
use super::tokens::tokenize;
use crate::error::{Result, bail};

pub fn apply(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    Ok(with_bracketed_rows(with_identifiers(&tokens)?))
}

/// `IDENTIFIER('a.b')` becomes the name that it holds.
fn with_identifiers(mut rest: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Vec::new();
    while let Some(next) = rest.first() {
        let ahead = rest.first_chunk::<4>().map(|ahead| ahead.each_ref().map(|it| &it.token));
        if let Some([Token::Word(word), Token::LParen, Token::SingleQuotedString(name), Token::RParen]) =
            ahead
            && word.value.eq_ignore_ascii_case("identifier")
        {
            let (parts, span) = (tokenize(name)?, next.span.union(&rest[3].span));
            let is_name =
                |part: &[TokenWithSpan]| matches!(part, [TokenWithSpan { token: Token::Word(_), .. }]);
            if !parts.split(|part| part.token == Token::Period).all(is_name) {
                bail!("PARSE_SYNTAX_ERROR", "IDENTIFIER needs a name, and has '{name}'; put it in backticks");
            }
            tokens.extend(parts.into_iter().map(|part| TokenWithSpan { span, ..part }));
            rest = &rest[4..];
        } else {
            tokens.push(next.clone());
            rest = &rest[1..];
        }
    }
    Ok(tokens)
}

/// `VALUES 1, 2` becomes `VALUES (1), (2)`.
fn with_bracketed_rows(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let keyword = |place: usize| {
        if let Token::Word(word) = &tokens[place].token { word.keyword } else { Keyword::NoKeyword }
    };
    // A column may be called `values` too.
    let has_bare_rows = |place: &usize| {
        keyword(*place) == Keyword::VALUES
            && match tokens.get(place + 1).map(|next| &next.token) {
                None | Some(Token::LParen) => false,
                Some(Token::Number(..) | Token::SingleQuotedString(_)) => true,
                Some(_) => *place == 0 || matches!(keyword(place - 1), Keyword::FROM | Keyword::JOIN),
            }
    };
    let starts = Vec::from_iter((0..tokens.len()).filter(has_bare_rows));
    if starts.is_empty() {
        return tokens;
    }
    let (mut parser, mut brackets) =
        (Parser::new(&Spark).with_tokens_with_locations(tokens.clone()), Vec::new());
    for start in starts {
        while parser.index() <= start {
            parser.advance_token();
        }
        let mut is_next = parser.index() == start + 1;
        while is_next {
            let from = parser.index();
            if matches!(parser.parse_expr(), Err(_) | Ok(Expr::Identifier(_))) {
                break;
            }
            brackets.extend([(from, Token::LParen), (parser.index(), Token::RParen)]);
            is_next = parser.consume_token(&Token::Comma);
        }
    }
    let (mut brackets, mut rewritten) = (brackets.into_iter().peekable(), Vec::new());
    for (place, token) in tokens.into_iter().enumerate() {
        while let Some((_, bracket)) = brackets.next_if(|it| it.0 == place) {
            rewritten.push(TokenWithSpan::new(bracket, token.span));
        }
        rewritten.push(token);
    }
    rewritten.extend(brackets.map(|it| TokenWithSpan::wrap(it.1)));
    rewritten
}
