//! Matches the type of a job's records to the named columns of a file and of its folders.

use nmhost_protocol::table::{PartitionColumn, partition_columns};
use serde::de::value::UnitDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed};

use super::cell::{Cell, NumberFormat};
use super::input::ReadOptions;
use super::input_file::InputFile;
use super::near_miss::{self, is_near};

use super::record_error::{Excerpt, RecordError, Result};
use super::shape::{Field, FlattenedFields, Shape, likely_field_names};

pub struct RecordType {
    pub shape: Shape,
    flattened: Option<FlattenedFields>,
}

/// A field that is filled from a `key=value` folder, and so has one value for a whole file.
#[derive(Clone)]
pub struct PartitionField {
    /// The field's name in the record type.
    pub name: String,
    aliases: Vec<&'static str>,
    value: Option<String>,
    shape: Shape,
}

impl RecordType {
    pub fn of<T: DeserializeOwned>() -> Self {
        let shape = Shape::of::<T>();
        // serde reads a flattened struct as a map, but only a real map asks for a specific key type.
        let is_flattened = matches!(shape.without_option(), Shape::Map(entry) if entry[0] == Shape::Unknown);
        Self { flattened: is_flattened.then(FlattenedFields::of::<T>), shape }
    }

    pub fn is_flattened(&self) -> bool {
        self.flattened.is_some()
    }

    /// The shape that a column is read as. `name` is the column's name in the record type.
    pub fn column_shape(&self, name: &str, position: usize) -> Shape {
        if let Some(flattened) = &self.flattened {
            return flattened.shape_of(name);
        }
        let shape = match &self.shape {
            Shape::Struct(fields) => fields.iter().find(|field| field.name == name).map(|field| &field.shape),
            Shape::Tuple(parts) => parts.get(position),
            Shape::Map(entry) => Some(&entry[1]),
            Shape::List(item) => Some(&**item),
            lone => Some(lone),
        };
        shape.cloned().unwrap_or(Shape::Unknown)
    }

    /// The fields that are filled from the file's folders. A column in the file itself takes precedence.
    pub fn partition_fields(&self, file: &InputFile, own_columns: &[impl AsRef<str>]) -> Vec<PartitionField> {
        let columns = partition_columns(&file.info.path);
        match self.shape.without_option() {
            Shape::Struct(fields) => {
                let names = Vec::from_iter(columns.iter().map(|column| &column.name));
                let absent = fields.iter().filter(|field| field.find_in(own_columns).is_empty());
                let filled = absent.filter_map(|field| {
                    let value = columns[*field.find_in(&names).last()?].value.clone();
                    Some(PartitionField {
                        name: field.name.into(),
                        aliases: field.aliases.clone(),
                        value,
                        shape: field.shape.clone(),
                    })
                });
                filled.collect()
            }
            Shape::Map(entry) if !matches!(entry[0], Shape::Text | Shape::Unknown) => Vec::new(),
            shape if shape.has_names() => {
                let absent = columns
                    .into_iter()
                    .filter(|column| own_columns.iter().all(|own| own.as_ref() != column.name));
                let field = |PartitionColumn { name, value }| {
                    let shape = self.column_shape(&name, 0);
                    PartitionField { name, aliases: Vec::new(), value, shape }
                };
                absent.map(field).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Fails if there is a [near miss](near_miss) among the file's own columns and its partition columns.
    pub fn check_names(&self, file: &InputFile, own_columns: &[impl AsRef<str>]) -> Result {
        let mut columns = Vec::from_iter(own_columns.iter().map(|name| name.as_ref().to_owned()));
        columns.extend(partition_columns(&file.info.path).into_iter().map(|column| column.name));
        if let Shape::Struct(fields) = self.shape.without_option() {
            return check_names(fields, &columns, &file.options);
        }
        let is_missing =
            |name: &str| columns.iter().chain(&file.options.may_be_missing).all(|known| known != name);
        columns.iter().try_for_each(|column| match self.flattened_field_near(column, is_missing) {
            Some(field) => Err(near_miss::error(field, column)),
            None => Ok(()),
        })
    }

    /// For a column that no field of a flattened struct reads, finds a missing field with nearly the same name.
    pub fn flattened_field_near(
        &self,
        column: &str,
        is_missing: impl Fn(&str) -> bool,
    ) -> Option<&'static str> {
        let flattened = self.flattened.as_ref()?;
        if flattened.find_field([column].into_iter()).is_some() {
            return None;
        }
        let names = likely_field_names(column);
        let near = Vec::from_iter(names.iter().filter(|name| is_near(name, column) && is_missing(name)));
        flattened.find_field(near.iter().map(|name| name.as_str())).filter(|field| is_missing(field))
    }

    /// Fails the job for a required field that the file has no column for.
    #[cold]
    pub fn fail_for_missing_column<T>(
        &self,
        field: &str,
        file: &InputFile,
        columns: &[impl AsRef<str>],
    ) -> T {
        let names = Vec::from_iter(columns.iter().map(AsRef::as_ref));
        // Suggest an `Option` only if every column is read. Otherwise it could hide data that is under another name.
        let remedy = match &self.shape {
            Shape::Struct(fields) if unread(fields, &names).next().is_none() => {
                "if only some files have it, make the field an Option"
            }
            _ => "if it is one of those, name it with #[serde(rename = \"...\")]",
        };
        file.refuse(format_args!(
            "has no column `{field}`: its columns are {}; {remedy}",
            Excerpt(&names.join(", "))
        ))
    }
}

/// The columns that no field reads.
fn unread<'c>(fields: &[Field], columns: &'c [impl AsRef<str>]) -> impl Iterator<Item = &'c str> {
    let mut is_read = vec![false; columns.len()];
    fields.iter().flat_map(|field| field.find_in(columns)).for_each(|column| is_read[column] = true);
    columns.iter().zip(is_read).filter(|(_, is_read)| !is_read).map(|(name, _)| name.as_ref())
}

/// Fails if there is a [near miss](near_miss) between a struct's fields and these columns.
pub fn check_names(fields: &[Field], columns: &[impl AsRef<str>], options: &ReadOptions) -> Result {
    let may_be_missing = |field: &Field| options.may_be_missing.iter().any(|name| name == field.name);
    let missing = Vec::from_iter(
        fields.iter().filter(|field| field.find_in(columns).is_empty() && !may_be_missing(field)),
    );
    if missing.is_empty() {
        return Ok(());
    }
    unread(fields, columns).try_for_each(|column| {
        match missing.iter().find(|field| field.names().any(|name| is_near(name, column))) {
            Some(field) => Err(near_miss::error(field.name, column)),
            None => Ok(()),
        }
    })
}

impl PartitionField {
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.aliases.contains(&name)
    }

    pub fn read<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value> {
        let Some(text) = &self.value else {
            let null = seed.deserialize(UnitDeserializer::<RecordError>::new());
            return null.map_err(|_| {
                self.value_error("its folder's name says that it is null; make the field an Option")
            });
        };
        let is_null = text.is_empty() && !matches!(self.shape.without_option(), Shape::Text | Shape::Unknown);
        let cell =
            Cell { text, is_quoted: false, is_null, number_format: NumberFormat::PLAIN, shape: &self.shape };
        seed.deserialize(cell).map_err(|why| {
            self.value_error(format_args!("{}, in its folder's name, cannot be read: {why}", Excerpt(text)))
        })
    }

    #[cold]
    fn value_error(&self, why: impl std::fmt::Display) -> RecordError {
        RecordError::new(why).in_field(&self.name)
    }
}
