//! The `key=value` folders of a table, as columns.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use nmhost_protocol::abi::FileInfo;
use nmhost_protocol::table::{PartitionColumn, PartitionFilter, PartitionKey, partition_columns};

use super::inference::Guess;
use super::{Format, Source, is_glob, schema_of};
use crate::error::{Result, bail, error, excerpt};
use crate::execution::frames;
use crate::expressions::{CastMode, Zone, cast_array, format};
use crate::syntax::Columns;
use crate::types::{STRING, same_name};

/// A file's partition columns. As in Spark, the folders in the path that was given are not among them.
pub fn of_file(source: &Source, file: &FileInfo) -> Vec<PartitionColumn> {
    let own = source
        .more_paths
        .iter()
        .find(|path| std::path::Path::new(&file.path).starts_with(path))
        .unwrap_or(&source.path);
    let base = source.option("basepath").map_or_else(|| own.clone(), nmhost_sdk::engine::absolute);
    let is_literal = |name: &&str| source.format != Format::DetectedCsv || !is_glob(name);
    let is_name = |name: &&str| !matches!(*name, "" | ".");
    let given = base.split('/').filter(is_name).take_while(is_literal).count();
    partition_columns(&Vec::from_iter(file.path.split('/').filter(is_name).skip(given)).join("/"))
}

/// The partition columns that the files have, with the types that their values show.
pub fn infer(source: &Source, files: &[FileInfo]) -> Result<Columns> {
    let mut found = None::<(Vec<(String, Guess)>, &FileInfo)>;
    for file in files {
        let own = of_file(source, file);
        let (columns, first) = found.get_or_insert_with(|| {
            (own.iter().map(|it| (it.name.clone(), Guess::default())).collect(), file)
        });
        if own.len() != columns.len()
            || own.iter().zip(&*columns).any(|(own, known)| !same_name(&own.name, &known.0))
        {
            bail!(
                "CONFLICTING_PARTITION_COLUMN_NAMES",
                "{} and {} lie in different partition columns; read them apart",
                first.path,
                file.path
            );
        }
        for (value, (_, guess)) in
            own.iter().zip(columns).filter_map(|(own, known)| Some((own.value.as_ref()?, known)))
        {
            guess.merge(if source.format == Format::DetectedCsv {
                Guess::exact(value, b',')
            } else {
                Guess::of_partition(value)
            });
        }
    }
    Ok(found
        .into_iter()
        .flat_map(|it| it.0)
        .map(|(name, guess)| (name, guess.finish(source.format)))
        .collect())
}

/// A row of partition values for each file.
pub fn values(
    source: &Source,
    files: &[FileInfo],
    columns: &[(String, DataType)],
    zone: Zone,
) -> Result<RecordBatch> {
    let all = Vec::from_iter(files.iter().map(|file| of_file(source, file)));
    let column = |(name, data_type): &(String, DataType)| {
        let texts =
            all.iter().zip(files).map(|(own, file)| match own.iter().find(|it| same_name(&it.name, name)) {
                Some(found) => {
                    Ok(found.value.as_deref().filter(|text| !text.is_empty() || *data_type == STRING))
                }
                None => Err(error!(
                    "INVALID_PARTITION_VALUE",
                    "{} is in no folder for the partition column `{name}`; move it into one", file.path
                )),
            });
        let texts: ArrayRef = Arc::new(texts.collect::<Result<StringViewArray>>()?);
        let in_folder = |error: crate::Error| {
            error!(
                "INVALID_PARTITION_VALUE",
                "in a folder `{name}=...` of {}, {}",
                source.path,
                error.message()
            )
        };
        cast_array(&texts, data_type, CastMode::Ansi, zone).map_err(in_folder)
    };
    let schema = schema_of(columns.iter().map(|(name, data_type)| (&**name, data_type)));
    frames::batch(&schema, columns.iter().map(column).collect::<Result<_>>()?, files.len())
}

/// The conditions that let a listing skip folders: a partition column of text, an integer or a date, equal to constants.
pub fn listing_filters(filters: &[Expr], columns: &[(String, DataType)]) -> Vec<PartitionFilter> {
    let filter = |filter: &Expr| {
        let (column, values) = match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                (left, std::slice::from_ref(&**right))
            }
            Expr::InList(list) if !list.negated => (&list.expr, &list.list[..]),
            _ => return None,
        };
        let (name, data_type) = columns
            .iter()
            .find(|(name, _)| column.try_as_col().is_some_and(|column| column.name == *name))?;
        let text = |value: &Expr| Some(Some(text_of(&value.as_literal()?.to_array().ok()?, 0, Zone::UTC)?));
        let is_plain = *data_type == STRING || data_type.is_integer() || *data_type == DataType::Date32;
        let key = PartitionKey { name: name.clone(), is_text: *data_type == STRING };
        is_plain.then_some(PartitionFilter { key, values: values.iter().map(text).collect::<Option<_>>()? })
    };
    filters.iter().filter_map(filter).take(nmhost_protocol::table::MAX_PARTITION_KEYS).collect()
}

fn text_of(array: &ArrayRef, row: usize, zone: Zone) -> Option<String> {
    let mut text = String::new();
    (!format::is_null(array, row)).then(|| format::value(array, row, zone, &mut text)).map(|()| text)
}

/// The folders for one row's partition values, each with its slash.
pub fn folder_name(columns: &[(String, ArrayRef)], row: usize, zone: Zone) -> Result<String> {
    let folder = |(name, array): &(String, ArrayRef)| {
        let text = text_of(array, row, zone);
        PartitionKey { name: name.clone(), is_text: true }.folder_name(text.as_deref()).map(|folder| folder + "/").map_err(|why| {
            let value = excerpt(&text.unwrap_or_default(), 100);
            error!("INVALID_PARTITION_VALUE", "'{value}' in `{name}` cannot name a partition, since {why}; turn it into NULL or another value")
        })
    };
    columns.iter().map(folder).collect()
}

/// One value of a partition column, for each row of a batch.
pub fn repeated(values: &ArrayRef, file: usize, rows: usize) -> Result<ArrayRef> {
    Ok(ScalarValue::try_from_array(values, file)?.to_array_of_size(rows)?)
}
