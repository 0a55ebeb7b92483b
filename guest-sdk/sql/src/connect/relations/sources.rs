//! Where a DataFrame's rows come from.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::{Planner, origins};
use crate::analysis::{Analyzer, Generator, Relation};
use crate::connect::data_types::{columns_of, parse_fields};
use crate::connect::proto::read::ReadType;
use crate::connect::proto::relation::RelType;
use crate::connect::{batches, given, proto};
use crate::error::{Result, bail, error, refuse};
use crate::names::Named;
use crate::syntax::{self, Options};
use crate::tables::{self, Format, Source};

pub fn lower_case(options: &Options) -> Options {
    options.iter().map(|(key, value)| (key.to_lowercase(), value.clone())).collect()
}

impl<'p> Planner<'p> {
    pub(super) fn read(&self, read: &proto::Read) -> Result<Relation> {
        let files = match given(&read.read_type, "source")? {
            _ if read.is_streaming => refuse!("streaming; run a batch job on the new files"),
            ReadType::NamedTable(table) if !table.options.is_empty() => {
                refuse!("reading a table with options")
            }
            ReadType::NamedTable(table) => {
                return self
                    .analyzer
                    .table(&syntax::parse_name(&table.unparsed_identifier)?)
                    .map_err(crate::Error::without_place);
            }
            ReadType::DataSource(files) => files,
        };
        let (format, options) =
            (Format::named(files.format.as_deref().unwrap_or("parquet"))?, lower_case(&files.options));
        let mut paths = files.paths.iter().chain(options.get("path"));
        let first = paths.next().ok_or_else(|| error!("UNABLE_TO_INFER_SCHEMA", "the reader has no path"))?;
        let mut source = Source::new(format, first, options.clone())?;
        source.more_paths =
            paths.map(|path| Ok(Source::new(format, path, Options::new())?.path)).collect::<Result<_>>()?;
        if let Some(schema) = files.schema.as_ref().filter(|schema| !schema.is_empty()) {
            source.columns = Some(columns_of(&parse_fields(schema)?)?);
        }
        self.spark().uncached(&self.analyzer, Named::Path(source))
    }

    /// The analyzer for a statement, with its parameters, and with the DataFrames that it was given as tables.
    pub fn analyzer_of(&self, sql: &proto::Sql) -> Result<Analyzer<'p>> {
        let (mut analyzer, none) = (self.analyzer.clone(), Relation::one_row()?);
        for reference in self.references.values() {
            if let Some(RelType::SubqueryAlias(alias)) = &reference.rel_type {
                analyzer.define(&alias.alias, self.plan(reference)?);
            }
        }
        let named = sql.named_arguments.iter().map(|(name, value)| (format!(":{name}"), value));
        let arguments = named
            .chain(sql.pos_arguments.iter().zip(1..).map(|(value, number)| (format!("?{number}"), value)));
        let arguments =
            arguments.map(|(name, value)| Ok((name, self.translator(&none).resolve(value, "a parameter")?)));
        analyzer.arguments = Rc::new(arguments.collect::<Result<_>>()?);
        Ok(analyzer)
    }

    pub(super) fn sql(&self, sql: &proto::Sql) -> Result<Relation> {
        match syntax::parse_statement(&sql.query)? {
            syntax::Statement::Query(query) => self.analyzer_of(sql)?.query(&query),
            _ => bail!("CONNECT_INVALID_PLAN", "a statement that is no query must be sent as a command"),
        }
    }

    pub(super) fn local(&self, streams: &[Bytes], schema: Option<&str>) -> Result<Relation> {
        batches::relation(streams, schema, self.spark().sizing())
    }

    pub(super) fn chunked(&self, rows: &proto::ChunkedCachedLocalRelation) -> Result<Relation> {
        let artifacts = self.connection.artifacts.borrow();
        let streams = rows.data_hashes.iter().map(|hash| artifacts.get(hash)).collect::<Result<Vec<_>>>()?;
        let schema = rows.schema_hash.as_ref().map(|hash| artifacts.get(hash)).transpose()?;
        self.local(&streams, schema.as_deref().map(String::from_utf8_lossy).as_deref())
    }

    pub(super) fn checkpointed(&self, id: &str) -> Result<Relation> {
        let rows = self.connection.checkpoints.borrow().get(id).cloned();
        let rows =
            rows.ok_or_else(|| error!("CONNECT_INVALID_PLAN", "the checkpoint belongs to another session"))?;
        Ok(origins::inherit_by_place(rows.renewed()?, &rows.columns))
    }

    pub(super) fn range(&self, range: &proto::Range) -> Result<Relation> {
        if range.step == 0 {
            bail!("INVALID_OPTIONS", "a range's step cannot be 0");
        }
        Relation::scan(
            "range",
            Arc::new(tables::range(range.start(), range.end, range.step, self.spark().sizing())),
        )
    }

    /// Adds a generator's columns to each row.
    pub(super) fn generate(
        &self,
        function: &proto::UnresolvedTableValuedFunction,
        input: Relation,
    ) -> Result<Relation> {
        let name = function.function_name.to_lowercase();
        if !crate::analysis::GENERATORS.contains(&&*name) {
            refuse!("the table function {name}");
        }
        let args = function.arguments.iter().map(|arg| self.translator(&input).resolve(arg, &name));
        Generator::new(&self.analyzer.binder, &name, args.collect::<Result<_>>()?)?.apply(input)
    }
}
