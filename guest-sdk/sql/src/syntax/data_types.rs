//! Spark's names for types, and lists of columns.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Result, bail, error, refuse, suggestion};
use crate::types::{self, MAX_PRECISION};

pub type Columns = Vec<(String, DataType)>;

const MAX_DEPTH: usize = 32;
const COMMON_NAMES: [&str; 14] = [
    "boolean",
    "tinyint",
    "smallint",
    "int",
    "bigint",
    "float",
    "double",
    "decimal",
    "string",
    "binary",
    "date",
    "timestamp",
    "array",
    "struct",
];

/// `>>` is one token, and closes two types.
struct TypeParser<'p, 'a> {
    parser: &'p mut Parser<'a>,
    is_closed_already: bool,
    depth: usize,
}

pub fn data_type(parser: &mut Parser) -> Result<DataType> {
    TypeParser { parser, is_closed_already: false, depth: 0 }.data_type()
}

/// `name TYPE, ...`
pub fn columns(parser: &mut Parser) -> Result<Columns> {
    TypeParser { parser, is_closed_already: false, depth: 0 }.fields()
}

impl TypeParser<'_, '_> {
    fn fields(&mut self) -> Result<Columns> {
        let mut fields = Vec::new();
        loop {
            let name = self.parser.parse_identifier()?.value;
            let _ = self.parser.consume_token(&Token::Colon);
            fields.push((name, self.data_type()?));
            // Spark's file tables do not enforce NOT NULL either.
            let _ = !self.is_closed_already && self.parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]);
            if !self.is_closed_already && self.parser.parse_keyword(Keyword::COMMENT) {
                self.parser.parse_literal_string()?;
            }
            if self.is_closed_already || !self.parser.consume_token(&Token::Comma) {
                return Ok(fields);
            }
        }
    }

    fn within_angles<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.parser.expect_token(&Token::Lt)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            bail!("STATEMENT_TOO_COMPLEX", "a type may nest {MAX_DEPTH} deep");
        }
        let inner = parse(self)?;
        self.depth -= 1;
        if !std::mem::take(&mut self.is_closed_already) {
            self.is_closed_already = self.depth > 0 && self.parser.consume_token(&Token::ShiftRight);
            if !self.is_closed_already {
                self.parser.expect_token(&Token::Gt)?;
            }
        }
        Ok(inner)
    }

    fn numbers(&mut self) -> Result<Vec<u64>> {
        if !self.parser.consume_token(&Token::LParen) {
            return Ok(Vec::new());
        }
        let numbers = self.parser.parse_comma_separated(Parser::parse_literal_uint)?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(numbers)
    }

    fn data_type(&mut self) -> Result<DataType> {
        use Keyword::*;
        let name = self.parser.parse_identifier()?;
        Ok(match &*name.value.to_lowercase() {
            "void" => DataType::Null,
            "boolean" => DataType::Boolean,
            "tinyint" | "byte" => DataType::Int8,
            "smallint" | "short" => DataType::Int16,
            "int" | "integer" => DataType::Int32,
            "bigint" | "long" => DataType::Int64,
            "float" | "real" => DataType::Float32,
            "double" => DataType::Float64,
            "string" => types::STRING,
            // A cast ignores the length, as in Spark. `CREATE TABLE` refuses these, since it would have to enforce it.
            "varchar" | "char" | "character" => self.numbers().map(|_| types::STRING)?,
            "binary" => DataType::Binary,
            "date" => DataType::Date32,
            "timestamp" | "timestamp_ltz" => types::timestamp(),
            "timestamp_ntz" => types::TIMESTAMP_NTZ,
            "decimal" | "dec" | "numeric" => match self.numbers()?[..] {
                [] => decimal(10, 0)?,
                [precision] => decimal(precision, 0)?,
                [precision, scale] => decimal(precision, scale)?,
                _ => bail!("UNSUPPORTED_DATATYPE", "DECIMAL takes a precision and a scale, and no more"),
            },
            "interval" if self.parser.parse_keywords(&[YEAR, TO, MONTH]) => types::YEAR_MONTH,
            "interval" if self.parser.parse_keywords(&[DAY, TO, SECOND]) => types::DAY_TIME,
            "interval" if self.parser.parse_keyword(DAY) && !self.parser.peek_keyword(TO) => types::DAYS,
            "array" => types::array(self.within_angles(Self::data_type)?),
            "struct" if self.parser.consume_token(&Token::Neq) => types::structure(Columns::new()),
            "struct" => types::structure(self.within_angles(Self::fields)?),
            "map" => self.within_angles(|inner| {
                let key = inner.data_type()?;
                inner.parser.expect_token(&Token::Comma)?;
                Ok(types::map(key, inner.data_type()?))
            })?,
            known @ ("interval" | "variant" | "time" | "geometry" | "geography") => {
                refuse!("this {} type", known.to_uppercase())
            }
            other => {
                let near = match other {
                    "text" | "nvarchar" | "varchar2" => "; use STRING".into(),
                    "datetime" => "; use TIMESTAMP or TIMESTAMP_NTZ".into(),
                    _ => suggestion(other, COMMON_NAMES).unwrap_or_default(),
                };
                return Err(error!("UNSUPPORTED_DATATYPE", "there is no type `{other}`{near}").at(name.span));
            }
        })
    }
}

fn decimal(precision: u64, scale: u64) -> Result<DataType> {
    if !(1..=MAX_PRECISION.into()).contains(&precision) || scale > precision {
        bail!(
            "DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION",
            "a DECIMAL has 1 to {MAX_PRECISION} digits, and no more after its point"
        );
    }
    Ok(DataType::Decimal128(precision as u8, scale as i8))
}
