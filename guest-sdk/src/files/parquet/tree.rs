//! The part of a file's schema that a record type uses, with the definition and repetition levels of each node.

use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

use crate::files::input::ReadOptions;
use crate::files::input_file::InputFile;
use crate::files::record_error::{Excerpt, RecordError, Result};
use crate::files::record_type::{PartitionField, RecordType, check_names};
use crate::files::shape::{Field, Shape};

pub struct SchemaNode {
    /// The node's name in the record type.
    pub name: String,
    pub is_optional: bool,
    /// The definition level at which the node is not null. A list that has items has a higher level.
    pub defined: i16,
    /// The range of the node's leaf columns, as indexes into the columns that are used.
    pub columns: Range<usize>,
    pub kind: NodeKind,
}

pub enum NodeKind {
    /// A column, with its field's type. A flattened field does not tell the deserializer its type.
    Leaf(Shape),
    Struct(Vec<SchemaNode>),
    /// A struct none of whose columns the type reads, with its repetition level. One column is read to find its nulls.
    Unnamed(i16),
    /// A partition field, which has no column in the file.
    Partition(PartitionField),
    /// A list's item, or a map's key and value, with their repetition level.
    Repeated(Vec<SchemaNode>, i16),
}

pub struct SchemaTree {
    pub root: SchemaNode,
    /// The index in the file of each column that is used.
    pub columns: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Position {
    defined: i16,
    repeated: i16,
    /// The index in the file of the first column at this position.
    column: usize,
}

impl Position {
    fn in_list(self) -> Self {
        Self { defined: self.defined + 1, repeated: self.repeated + 1, ..self }
    }
}

impl SchemaTree {
    pub fn for_writing(schema: &Type, shape: &Shape) -> Result<Self> {
        TreeBuilder { columns: Vec::new(), options: &ReadOptions::default() }.root(
            schema,
            shape,
            Vec::new(),
            None,
        )
    }

    pub fn for_reading(schema: &Type, record: &RecordType, file: &InputFile) -> Result<Self> {
        let names = column_names(schema);
        record.check_names(file, &names)?;
        let builder = TreeBuilder { columns: Vec::new(), options: &file.options };
        builder.root(schema, &record.shape, record.partition_fields(file, &names), Some(record))
    }
}

pub fn column_names(group: &Type) -> Vec<&str> {
    group.get_fields().iter().map(|field| field.name()).collect()
}

fn its_columns(group: &Type) -> String {
    format!("its columns are {}", Excerpt(&column_names(group).join(", ")))
}

fn names_no_column(group: &Type) -> RecordError {
    RecordError::new(format_args!("the type names no column of it; {}", its_columns(group)))
}

fn count_columns(field: &Type) -> usize {
    if field.is_primitive() { 1 } else { field.get_fields().iter().map(|field| count_columns(field)).sum() }
}

fn is_repeated(field: &Type) -> bool {
    field.get_basic_info().repetition() == Repetition::REPEATED
}

fn item_of(list: &Shape) -> &Shape {
    if let Shape::List(item) = list.without_option() { item } else { &Shape::Unknown }
}

struct TreeBuilder<'o> {
    columns: Vec<usize>,
    options: &'o ReadOptions,
}

impl TreeBuilder<'_> {
    fn root(
        mut self,
        schema: &Type,
        shape: &Shape,
        partition_fields: Vec<PartitionField>,
        record: Option<&RecordType>,
    ) -> Result<SchemaTree> {
        let (names, position) = (column_names(schema), Position::default());
        let mut members = match (shape, schema.get_fields()) {
            (Shape::Struct(_) | Shape::Tuple(_), _) => self.members(schema, shape, position)?,
            (Shape::Map(_) | Shape::Unknown, _) => {
                let shape_of = |name| record.map_or(Shape::Unknown, |record| record.column_shape(name, 0));
                let shapes = Vec::from_iter(names.into_iter().map(shape_of));
                self.fields(schema, shapes.iter().enumerate(), position)?
            }
            (_, [only]) => {
                return Ok(SchemaTree { root: self.field(only, shape, position)?, columns: self.columns });
            }
            _ => {
                let columns = its_columns(schema);
                return Err(RecordError::new(format_args!(
                    "the type is one value, but {columns}; use a struct"
                )));
            }
        };
        let node = |name, columns, kind| SchemaNode { name, is_optional: false, defined: 0, columns, kind };
        members.extend(
            partition_fields
                .into_iter()
                .map(|field| node(field.name.clone(), 0..0, NodeKind::Partition(field))),
        );
        // A file that is older than all the fields would read as rows of `None`, as would a file of another table.
        let may_lack = |field: &Field| self.options.may_be_missing.iter().any(|name| name == field.name);
        if members.is_empty() && !matches!(shape, Shape::Struct(fields) if fields.iter().all(may_lack)) {
            return Err(RecordError::new(format_args!(
                "{}; if the table gained them later, say so with Input::from(path).allow_missing(field)",
                names_no_column(schema)
            )));
        }
        let root = node(schema.name().into(), 0..self.columns.len(), NodeKind::Struct(members));
        Ok(SchemaTree { root, columns: self.columns })
    }

    fn node(&self, field: &Type, position: Position, first: usize, kind: NodeKind) -> Result<SchemaNode> {
        let columns = first..self.columns.len();
        if columns.is_empty() {
            return Err(names_no_column(field));
        }
        Ok(SchemaNode {
            name: field.name().into(),
            is_optional: false,
            defined: position.defined,
            columns,
            kind,
        })
    }

    fn field(&mut self, field: &Type, shape: &Shape, position: Position) -> Result<SchemaNode> {
        let first = self.columns.len();
        let node = match field.get_basic_info().repetition() {
            Repetition::REQUIRED => self.value(field, shape, position),
            Repetition::OPTIONAL => {
                let node = self.value(field, shape, Position { defined: position.defined + 1, ..position });
                node.map(|node| SchemaNode { is_optional: true, ..node })
            }
            Repetition::REPEATED => {
                let item = self.value(field, item_of(shape), position.in_list())?;
                self.node(field, position, first, NodeKind::Repeated(vec![item], position.repeated + 1))
            }
        };
        node.map_err(|error| error.in_field(field.name()))
    }

    /// Builds the node for a field's value, ignoring whether the field itself is optional or repeated.
    fn value(&mut self, field: &Type, shape: &Shape, position: Position) -> Result<SchemaNode> {
        let (first, inner) = (self.columns.len(), position.in_list());
        if field.is_primitive() {
            self.columns.push(position.column);
            return self.node(field, position, first, NodeKind::Leaf(shape.without_option().clone()));
        }
        let kind = match (field.get_basic_info().converted_type(), field.get_fields()) {
            (ConvertedType::LIST, [list]) if is_repeated(list) => {
                // Older writers use two-level lists, in which the repeated field is the item itself.
                let is_item =
                    list.is_primitive() || list.name() == "array" || list.name().ends_with("_tuple");
                let item = match (!is_item).then(|| list.get_fields()) {
                    Some([item]) => self.field(item, item_of(shape), inner)?,
                    _ => self.value(list, item_of(shape), inner)?,
                };
                NodeKind::Repeated(vec![item], inner.repeated)
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [entry])
                if is_repeated(entry) && entry.is_group() && entry.get_fields().len() == 2 =>
            {
                let shapes = match shape.without_option() {
                    Shape::Map(shapes) => shapes.each_ref(),
                    _ => [&Shape::Unknown; 2],
                };
                NodeKind::Repeated(self.fields(entry, shapes.into_iter().enumerate(), inner)?, inner.repeated)
            }
            _ => self.nested_struct(field, shape.without_option(), position)?,
        };
        self.node(field, position, first, kind)
    }

    fn nested_struct(&mut self, group: &Type, shape: &Shape, position: Position) -> Result<NodeKind> {
        if let Shape::Struct(fields) = shape {
            check_names(fields, &column_names(group), self.options)?;
        }
        let members = self.members(group, shape, position)?;
        if members.is_empty() && count_columns(group) > 0 {
            self.columns.push(position.column);
            return Ok(NodeKind::Unnamed(position.repeated));
        }
        Ok(NodeKind::Struct(members))
    }

    fn members(&mut self, group: &Type, shape: &Shape, position: Position) -> Result<Vec<SchemaNode>> {
        let names = column_names(group);
        match shape {
            Shape::Struct(fields) => {
                let mut members = Vec::new();
                for field in fields {
                    let found = field.find_in(&names);
                    if found.len() > 1 {
                        return Err(RecordError::new("several columns have this name; rename one")
                            .in_field(field.name));
                    }
                    let member =
                        self.fields(group, found.into_iter().map(|at| (at, &field.shape)), position)?.pop();
                    members.extend(member.map(|member| SchemaNode { name: field.name.into(), ..member }));
                }
                Ok(members)
            }
            Shape::Tuple(parts) if parts.len() == names.len() => {
                self.fields(group, parts.iter().enumerate(), position)
            }
            Shape::Tuple(parts) => Err(RecordError::new(format_args!(
                "the type has {} parts, but {}",
                parts.len(),
                its_columns(group)
            ))),
            _ => self.fields(group, (0..names.len()).map(|at| (at, &Shape::Unknown)), position),
        }
    }

    fn fields<'s>(
        &mut self,
        group: &Type,
        wanted: impl Iterator<Item = (usize, &'s Shape)>,
        position: Position,
    ) -> Result<Vec<SchemaNode>> {
        let fields = group.get_fields();
        let nodes = wanted.map(|(at, shape)| {
            let before: usize = fields[..at].iter().map(|field| count_columns(field)).sum();
            self.field(&fields[at], shape, Position { column: position.column + before, ..position })
        });
        nodes.collect()
    }
}
