//! Spark's statements other than queries, whose clauses sqlparser lacks or reads as another engine's.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::data_types::{Columns, columns};
use crate::error::{Error, Result, error, refuse, suggestion};

/// Keys are in lower case.
pub type Options = BTreeMap<String, String>;
/// The parts of a name such as `sales.orders`.
pub type Name = Vec<Ident>;

pub enum Statement {
    Query(Box<Query>),
    Explain {
        analyzes: bool,
        statement: Box<Statement>,
    },
    CreateView {
        name: Name,
        is_temporary: bool,
        if_exists: IfExists,
        columns: Vec<String>,
        query: String,
    },
    /// A temporary one is a view of files.
    CreateTable {
        name: Name,
        is_temporary: bool,
        if_exists: IfExists,
        clauses: TableClauses,
        query: Option<Box<Query>>,
    },
    CreateDatabase {
        name: Ident,
        if_exists: IfExists,
    },
    Insert(Insert),
    InsertDirectory {
        clauses: TableClauses,
        query: Box<Query>,
    },
    Truncate(Name),
    Drop {
        name: Name,
        is_view: bool,
        may_be_missing: bool,
    },
    DropDatabase {
        name: Ident,
        may_be_missing: bool,
        cascades: bool,
    },
    Use(Ident),
    ShowTables {
        database: Option<Ident>,
        only_views: bool,
        pattern: Option<String>,
    },
    ShowDatabases(Option<String>),
    ShowFunctions(Option<String>),
    ShowColumns(Name),
    ShowPartitions(Name),
    ShowCreateTable(Name),
    Describe {
        name: Name,
        is_extended: bool,
    },
    DescribeQuery(Box<Query>),
    Set {
        key: Option<String>,
        value: Option<String>,
    },
    SetTimeZone(String),
    Reset(Option<String>),
    Cache {
        name: Name,
        is_lazy: bool,
        query: Option<String>,
    },
    /// Without a name it is `CLEAR CACHE`.
    Uncache {
        name: Option<Name>,
        may_be_missing: bool,
    },
    /// `REFRESH TABLE` and `REPAIR TABLE`. Files are listed for every query, so only a cache can be stale.
    Refresh(Name),
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Fail,
    Skip,
    Replace,
}

#[derive(Default)]
pub struct TableClauses {
    pub columns: Columns,
    pub format: Option<String>,
    /// `LOCATION` is the option `path`.
    pub options: Options,
    pub partition_by: Vec<String>,
}

pub struct Insert {
    pub table: Name,
    pub overwrites: bool,
    /// The columns of `PARTITION (...)`, each with its value if it has one.
    pub partition: Vec<(Ident, Option<Expr>)>,
    pub columns: Vec<Ident>,
    pub by_name: bool,
    pub query: Box<Query>,
}

const STARTS: [&str; 16] = [
    "SELECT", "WITH", "VALUES", "EXPLAIN", "CREATE", "INSERT", "TRUNCATE", "DROP", "USE", "SHOW", "DESCRIBE",
    "SET", "RESET", "CACHE", "UNCACHE", "REFRESH",
];
const REFUSED: [&str; 16] = [
    "ALTER", "UPDATE", "DELETE", "MERGE", "ANALYZE", "LOAD", "ADD", "DECLARE", "BEGIN", "EXECUTE", "CALL",
    "COMMENT", "LIST", "FROM", "REPLACE", "GRANT",
];

pub fn parse_statement(text: &str) -> Result<Statement> {
    // A setting's value is any text, which need not be made of tokens.
    match nmhost_protocol::session::without_leading_comments(text)
        .trim_end()
        .trim_end_matches(';')
        .split_at_checked(3)
    {
        Some((set, rest))
            if set.eq_ignore_ascii_case("set")
                && rest.chars().next().is_none_or(char::is_whitespace)
                && !is_time_zone(rest) =>
        {
            let unquoted = |text: &str| text.trim().trim_matches('`').to_owned();
            let (key, value) =
                rest.split_once('=').map_or((rest, None), |(key, value)| (key, Some(unquoted(value))));
            if key.trim().contains(char::is_whitespace) {
                refuse!(
                    "SET {}; write SET key=value",
                    key.split_whitespace().next().unwrap_or_default().to_uppercase()
                );
            }
            Ok(Statement::Set {
                key: Some(unquoted(key)).filter(|key| !key.is_empty() && key != "-v"),
                value,
            })
        }
        _ => super::parse(text, |parser| StatementParser { parser, text }.statement()),
    }
}

fn is_time_zone(after_set: &str) -> bool {
    after_set.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("time"))
}

struct StatementParser<'p, 'a> {
    parser: &'p mut Parser<'a>,
    text: &'p str,
}

impl StatementParser<'_, '_> {
    fn is_next(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, wanted)| {
            matches!(&self.parser.peek_nth_token_ref(ahead).token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    /// Takes the first of some phrases, with `|` between them, that comes next.
    fn take(&mut self, phrases: &str) -> bool {
        let found = phrases.split('|').find(|words| self.is_next(words));
        found.inspect(|words| words.split(' ').for_each(|_| self.parser.advance_token())).is_some()
    }

    fn expect(&mut self, phrases: &str) -> Result<()> {
        if self.take(phrases) {
            Ok(())
        } else {
            Ok(self.parser.expected(&phrases.replace('|', " or "), self.parser.peek_token())?)
        }
    }

    /// Refuses a statement or a clause by its next word.
    fn refuse_next<T>(&self, start: &str) -> Result<T> {
        let next = self.parser.peek_token();
        Err(Error::unsupported(format!("{start} {}", next.to_string().to_uppercase()).trim()).at(next.span))
    }

    fn is_query_next(&self, ahead: usize) -> bool {
        match &self.parser.peek_nth_token_ref(ahead).token {
            Token::LParen => self.is_query_next(ahead + 1),
            word => ["SELECT", "WITH", "VALUES", "FROM"]
                .iter()
                .any(|start| word.to_string().eq_ignore_ascii_case(start)),
        }
    }

    fn is_at_end(&self) -> bool {
        matches!(self.parser.peek_token_ref().token, Token::EOF | Token::SemiColon)
    }

    fn name(&mut self) -> Result<Name> {
        Ok(crate::analysis::parts(&self.parser.parse_object_name(false)?))
    }

    fn in_brackets<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        self.parser.expect_token(&Token::RParen)?;
        Ok(items)
    }

    /// A view keeps its query as text.
    fn query_text(&mut self) -> Result<String> {
        let offset = |text: &str, Location { line, column }| {
            let start: usize = text.split_inclusive('\n').take(line as usize - 1).map(str::len).sum();
            start + text[start..].chars().take(column as usize - 1).map(char::len_utf8).sum::<usize>()
        };
        let start = self.parser.peek_token_ref().span.start;
        self.parser.parse_query()?;
        let end = self.parser.peek_token();
        let end = if end.token == Token::EOF { self.text.len() } else { offset(self.text, end.span.start) };
        Ok(self.text[offset(self.text, start)..end].trim_end().into())
    }

    fn statement(&mut self) -> Result<Statement> {
        Ok(match () {
            _ if self.is_query_next(0) || self.is_next("TABLE") => {
                Statement::Query(self.parser.parse_query()?)
            }
            _ if self.take("EXPLAIN") => {
                let analyzes = self.take("ANALYZE");
                self.take("EXTENDED|FORMATTED");
                if self.is_next("EXPLAIN") || self.is_next("CODEGEN") || self.is_next("COST") {
                    return self.refuse_next("EXPLAIN");
                }
                Statement::Explain { analyzes, statement: Box::new(self.statement()?) }
            }
            _ if self.take("CREATE") => self.create()?,
            _ if self.take("INSERT") => self.insert()?,
            _ if self.take("TRUNCATE TABLE") => Statement::Truncate(self.name()?),
            _ if self.take("DROP DATABASE|DROP SCHEMA|DROP NAMESPACE") => {
                let (may_be_missing, name) = (self.take("IF EXISTS"), self.parser.parse_identifier()?);
                Statement::DropDatabase {
                    name,
                    may_be_missing,
                    cascades: !self.take("RESTRICT") && self.take("CASCADE"),
                }
            }
            _ if self.take("DROP") => {
                let is_view = self.take("VIEW");
                if !is_view && !self.take("TABLE") {
                    return self.refuse_next("DROP");
                }
                let (may_be_missing, name) = (self.take("IF EXISTS"), self.name()?);
                self.take("PURGE");
                Statement::Drop { name, is_view, may_be_missing }
            }
            _ if self.take("USE DATABASE|USE SCHEMA|USE NAMESPACE|USE") => {
                Statement::Use(self.parser.parse_identifier()?)
            }
            _ if self.take("SHOW") => self.show()?,
            _ if self.take("DESCRIBE|DESC") => {
                if self.take("QUERY") || self.is_query_next(0) {
                    return Ok(Statement::DescribeQuery(self.parser.parse_query()?));
                } else if self.is_next("FUNCTION") || self.is_next("DATABASE") {
                    return self.refuse_next("DESCRIBE");
                }
                self.take("TABLE");
                Statement::Describe { is_extended: self.take("EXTENDED|FORMATTED"), name: self.name()? }
            }
            _ if self.take("SET TIME ZONE") => match self.parser.peek_token_ref().token {
                Token::SingleQuotedString(_) => Statement::SetTimeZone(self.parser.parse_literal_string()?),
                _ => return self.refuse_next("SET TIME ZONE"),
            },
            _ if self.take("RESET") => {
                Statement::Reset((!self.is_at_end()).then(|| self.option_key()).transpose()?)
            }
            _ if self.take("CACHE") => {
                let is_lazy = self.take("LAZY");
                self.expect("TABLE")?;
                let name = self.name()?;
                if self.take("OPTIONS") {
                    self.options()?;
                }
                let query = (self.take("AS") || !self.is_at_end()).then(|| self.query_text()).transpose()?;
                Statement::Cache { name, is_lazy, query }
            }
            _ if self.take("UNCACHE TABLE") => {
                Statement::Uncache { may_be_missing: self.take("IF EXISTS"), name: Some(self.name()?) }
            }
            _ if self.take("CLEAR CACHE") => Statement::Uncache { name: None, may_be_missing: true },
            _ if self.take("REFRESH TABLE|MSCK REPAIR TABLE|REPAIR TABLE") => {
                Statement::Refresh(self.name()?)
            }
            _ if REFUSED.iter().any(|start| self.is_next(start)) => {
                return self.refuse_next("a statement that starts with");
            }
            _ => {
                let first = self.parser.peek_token();
                let near = suggestion(&first.to_string(), STARTS).unwrap_or_default();
                return Err(
                    error!("PARSE_SYNTAX_ERROR", "no statement starts with `{first}`{near}").at(first.span)
                );
            }
        })
    }

    fn show(&mut self) -> Result<Statement> {
        let only_views = self.is_next("VIEWS");
        Ok(match () {
            _ if self.take("TABLES|VIEWS") => {
                let database = self.take("IN|FROM").then(|| self.parser.parse_identifier()).transpose()?;
                Statement::ShowTables { database, only_views, pattern: self.pattern()? }
            }
            _ if self.take("DATABASES|SCHEMAS|NAMESPACES") => Statement::ShowDatabases(self.pattern()?),
            _ if self.take("FUNCTIONS|ALL FUNCTIONS|SYSTEM FUNCTIONS") => {
                Statement::ShowFunctions(self.pattern()?)
            }
            _ if self.take("COLUMNS IN|COLUMNS FROM") => Statement::ShowColumns(self.name()?),
            _ if self.take("PARTITIONS") => Statement::ShowPartitions(self.name()?),
            _ if self.take("CREATE TABLE") => Statement::ShowCreateTable(self.name()?),
            _ => return self.refuse_next("SHOW"),
        })
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        Ok((self.take("LIKE") || !self.is_at_end())
            .then(|| self.parser.parse_literal_string())
            .transpose()?)
    }

    fn create(&mut self) -> Result<Statement> {
        let (replaces, is_temporary) = (self.take("OR REPLACE"), self.take("TEMPORARY|TEMP"));
        let (is_view, is_database) = (self.take("VIEW"), self.take("DATABASE|SCHEMA|NAMESPACE"));
        if !is_view && !is_database && (is_temporary || !self.take("TABLE|EXTERNAL TABLE")) {
            return self.refuse_next(if is_temporary { "CREATE TEMPORARY" } else { "CREATE" });
        } else if replaces && !is_view {
            refuse!("CREATE OR REPLACE TABLE; use INSERT OVERWRITE, or DROP TABLE first");
        }
        let skips = self.take("IF NOT EXISTS");
        let if_exists = if replaces {
            IfExists::Replace
        } else if skips {
            IfExists::Skip
        } else {
            IfExists::Fail
        };
        if is_database {
            return Ok(Statement::CreateDatabase { name: self.parser.parse_identifier()?, if_exists });
        }
        let (name, mut clauses, mut names) = (self.name()?, TableClauses::default(), Vec::new());
        if self.parser.peek_token_ref().token == Token::LParen && !self.is_query_next(0) {
            (names, clauses.columns) = self.column_list()?;
        }
        let typed = clauses.columns.len();
        self.table_clauses(&mut clauses)?;
        if is_view && !clauses.partition_by.is_empty() && clauses.format.is_none() {
            refuse!("PARTITIONED BY for a view of a query; use CREATE TABLE");
        } else if is_view && clauses.format.is_none() {
            if typed > 0 {
                refuse!("types for a view's columns; give only their names, and cast in the query");
            }
            self.expect("AS")?;
            return Ok(Statement::CreateView {
                name,
                is_temporary,
                if_exists,
                columns: names,
                query: self.query_text()?,
            });
        } else if is_view && !is_temporary {
            refuse!("a lasting view USING files; use CREATE TABLE, or CREATE TEMPORARY VIEW");
        } else if names.len() != typed {
            return Err(error!("PARSE_SYNTAX_ERROR", "each column of a table needs a type"));
        } else if typed == 0 && !clauses.columns.is_empty() {
            refuse!("types for only the partition columns; list the others too, or give no types");
        }
        let query = (!is_view && (self.take("AS") || self.is_query_next(0)))
            .then(|| self.parser.parse_query())
            .transpose()?;
        Ok(Statement::CreateTable { name, is_temporary, if_exists, clauses, query })
    }

    /// Names in brackets, and their types if they have them.
    fn column_list(&mut self) -> Result<(Vec<String>, Columns)> {
        let is_bare = matches!(self.parser.peek_nth_token_ref(2).token, Token::Comma | Token::RParen);
        if is_bare {
            return Ok((self.in_brackets(|inner| Ok(inner.parser.parse_identifier()?.value))?, Vec::new()));
        }
        let start = self.parser.index();
        let typed = self.in_brackets(|inner| columns(inner.parser))?.concat();
        let has_length = |at: usize| {
            let word = self.parser.token_at(at).to_string().to_lowercase();
            matches!(&*word, "char" | "varchar" | "character")
                && self.parser.token_at(at + 1).token == Token::LParen
        };
        if (start..self.parser.index()).any(has_length) {
            refuse!("a column of CHAR(n) or VARCHAR(n); use STRING");
        }
        Ok((typed.iter().map(|(name, _)| name.clone()).collect(), typed))
    }

    fn table_clauses(&mut self, clauses: &mut TableClauses) -> Result<()> {
        loop {
            match () {
                _ if self.take("USING|STORED AS") => {
                    clauses.format = Some(self.parser.parse_identifier()?.value.to_lowercase())
                }
                _ if self.take("OPTIONS") => clauses.options.extend(self.options()?),
                _ if self.take("LOCATION") => {
                    _ = clauses.options.insert("path".into(), self.parser.parse_literal_string()?)
                }
                _ if self.take("PARTITIONED BY") => {
                    let typed;
                    (clauses.partition_by, typed) = self.column_list()?;
                    clauses.columns.extend(typed);
                }
                _ if self.take("COMMENT") => _ = self.parser.parse_literal_string()?,
                _ if ["CLUSTERED", "CLUSTER", "TBLPROPERTIES", "ROW", "LIKE"]
                    .iter()
                    .any(|it| self.is_next(it)) =>
                {
                    return self.refuse_next("the table clause");
                }
                _ => return Ok(()),
            }
        }
    }

    fn option_key(&mut self) -> Result<String> {
        Ok(Vec::from_iter(self.name()?.into_iter().map(|part| part.value)).join("."))
    }

    fn options(&mut self) -> Result<Options> {
        let pairs = self.in_brackets(|inner| {
            let key = inner.option_key()?.to_lowercase();
            let _ = inner.parser.consume_token(&Token::Eq);
            let next = inner.parser.next_token();
            match next.token {
                Token::Word(_) | Token::Number(..) => Ok((key, next.to_string())),
                Token::SingleQuotedString(text) => Ok((key, text)),
                _ => Ok(inner.parser.expected("an option's value", next)?),
            }
        });
        Ok(pairs?.into_iter().collect())
    }

    fn insert(&mut self) -> Result<Statement> {
        if self.take("OVERWRITE DIRECTORY") {
            let mut clauses = TableClauses::default();
            if !self.is_next("USING") {
                clauses.options.insert("path".into(), self.parser.parse_literal_string()?);
            }
            self.table_clauses(&mut clauses)?;
            if !clauses.partition_by.is_empty() {
                refuse!("PARTITIONED BY in INSERT OVERWRITE DIRECTORY; use CREATE TABLE with a LOCATION");
            }
            return Ok(Statement::InsertDirectory { clauses, query: self.parser.parse_query()? });
        }
        let overwrites = self.is_next("OVERWRITE");
        self.expect("INTO|OVERWRITE")?;
        self.take("TABLE");
        let (table, mut partition, mut columns) = (self.name()?, Vec::new(), Vec::new());
        if self.take("PARTITION") {
            partition = self.in_brackets(|inner| {
                let column = inner.parser.parse_identifier()?;
                Ok((
                    column,
                    inner.parser.consume_token(&Token::Eq).then(|| inner.parser.parse_expr()).transpose()?,
                ))
            })?;
        }
        if self.parser.peek_token_ref().token == Token::LParen && !self.is_query_next(0) {
            columns = self.in_brackets(|inner| Ok(inner.parser.parse_identifier()?))?;
        }
        let by_name = self.take("BY NAME");
        if self.is_next("IF") || self.is_next("REPLACE") {
            return self.refuse_next("INSERT with");
        }
        Ok(Statement::Insert(Insert {
            table,
            overwrites,
            partition,
            columns,
            by_name,
            query: self.parser.parse_query()?,
        }))
    }
}
