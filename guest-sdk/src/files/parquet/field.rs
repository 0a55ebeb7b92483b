//! Assembles a row from its columns, as the record type asks for its fields.

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::column::ColumnCursor;
use super::scalar::{Scalar, as_float, as_integer, as_list, as_stored_type, as_time};
use super::tree::{NodeKind, SchemaNode};
use crate::data::time::{DATE, TIMESTAMP};
use crate::files::record_error::{RecordError, Result};
use crate::files::shape::Shape;

pub struct FieldDeserializer<'r> {
    pub node: &'r SchemaNode,
    pub columns: &'r mut [ColumnCursor],
}

impl<'r> FieldDeserializer<'r> {
    #[inline]
    fn first(&self) -> &ColumnCursor {
        &self.columns[self.node.columns.start]
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.node.is_optional && self.first().definition() < self.node.defined
    }

    /// Skips a null or an empty list, which is one entry in each column beneath it.
    #[inline]
    fn skip(&mut self) {
        self.columns[self.node.columns.clone()].iter_mut().for_each(ColumnCursor::skip);
    }

    #[inline(always)]
    fn leaf(&mut self) -> Option<&mut ColumnCursor> {
        self.columns.get_mut(self.node.columns.start).filter(|_| matches!(self.node.kind, NodeKind::Leaf(_)))
    }

    /// Passes a leaf value to `scalar`, or the children of a struct, list or map to the visitor.
    #[inline(never)]
    fn read<'de, V: Visitor<'de>>(
        mut self,
        visitor: V,
        as_list: bool,
        scalar: impl FnOnce(Scalar, V) -> Result<V::Value>,
    ) -> Result<V::Value> {
        if self.is_null() {
            return Err(RecordError::new("it is null; make the field an Option"));
        }
        let (nodes, level) = match &self.node.kind {
            NodeKind::Leaf(_) => return scalar(self.columns[self.node.columns.start].take()?, visitor),
            NodeKind::Unnamed(level) => {
                self.columns[self.node.columns.start].skip_value(*level);
                (&[][..], None)
            }
            NodeKind::Partition(_) => unreachable!("its struct reads it"),
            NodeKind::Struct(members) => (&members[..], None),
            NodeKind::Repeated(item, level) => (&item[..], Some(*level)),
        };
        let is_empty = level.is_some() && self.first().definition() <= self.node.defined;
        if is_empty {
            self.skip();
        }
        let mut parts = ChildAccess { left: if is_empty { &[] } else { nodes }, nodes, level, field: self };
        let is_list = if level.is_some() { nodes.len() == 1 } else { as_list };
        let value = if is_list { visitor.visit_seq(&mut parts) } else { visitor.visit_map(&mut parts) }?;
        if parts.left.is_empty() {
            Ok(value)
        } else {
            Err(RecordError::new("it has more items than the type"))
        }
    }
}

/// The members of a struct, or the items of a list or a map.
struct ChildAccess<'r> {
    field: FieldDeserializer<'r>,
    nodes: &'r [SchemaNode],
    left: &'r [SchemaNode],
    /// The repetition level of `nodes`, or `None` for a struct.
    level: Option<i16>,
}

impl<'de> SeqAccess<'de> for ChildAccess<'_> {
    type Error = RecordError;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(node) = self.left.split_off_first() else { return Ok(None) };
        if let NodeKind::Partition(field) = &node.kind {
            return field.read(seed).map(Some);
        }
        let value = seed.deserialize(FieldDeserializer { node, columns: self.field.columns });
        if self.left.is_empty() && self.level.is_some_and(|level| self.field.first().repetition() >= level) {
            self.left = self.nodes;
        }
        value.map(Some).map_err(|error| error.in_field(&node.name))
    }
}

impl<'de> MapAccess<'de> for ChildAccess<'_> {
    type Error = RecordError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        match self.level {
            Some(_) => self.next_element_seed(seed),
            None => {
                self.left.first().map(|node| seed.deserialize(StrDeserializer::new(&node.name))).transpose()
            }
        }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.next_element_seed(seed)?.ok_or_else(|| RecordError::new("a key has no value"))
    }
}

macro_rules! scalars {
    ($($read:expr, $as_list:literal: $($method:ident($($type:ty),*))*;)*) => {$($(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Result<V::Value> {
            self.read(visitor, $as_list, $read)
        }
    )*)*};
}

macro_rules! common_scalars {
    ($($take:ident => $visit:ident, else $read:expr => $($method:ident)*;)*) => {$($(
        #[inline]
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
            match self.leaf().and_then(ColumnCursor::$take) {
                Some(value) => visitor.$visit(value),
                None => self.read(visitor, false, $read),
            }
        }
    )*)*};
}

type Name = &'static str;

impl<'de> Deserializer<'de> for FieldDeserializer<'_> {
    type Error = RecordError;

    common_scalars! {
        take_text => visit_str, else as_stored_type => deserialize_str deserialize_string;
        take_integer => visit_i64, else as_integer => deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
            deserialize_i128 deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128;
        take_double => visit_f64, else as_float::<f64, V> => deserialize_f64;
    }

    scalars! {
        as_stored_type, false: deserialize_bool() deserialize_char()
            deserialize_bytes() deserialize_byte_buf() deserialize_identifier() deserialize_map()
            deserialize_struct(Name, &'static [Name]);
        as_float::<f32, V>, false: deserialize_f32();
        as_list, true: deserialize_seq() deserialize_tuple(usize) deserialize_tuple_struct(Name, usize);
    }

    serde::forward_to_deserialize_any!(unit unit_struct ignored_any);

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        match &self.node.kind {
            _ if self.is_null() => {
                self.skip();
                visitor.visit_unit()
            }
            NodeKind::Leaf(Shape::Integer { .. }) => self.deserialize_i64(visitor),
            NodeKind::Leaf(Shape::F32) => self.deserialize_f32(visitor),
            NodeKind::Leaf(Shape::F64) => self.deserialize_f64(visitor),
            _ => self.read(visitor, false, as_stored_type),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        if !self.is_null() {
            return visitor.visit_some(self);
        }
        self.skip();
        visitor.visit_none()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(mut self, name: Name, visitor: V) -> Result<V::Value> {
        match name {
            TIMESTAMP if let Some(micros) = self.leaf().and_then(ColumnCursor::take_micros) => {
                visitor.visit_i64(micros)
            }
            TIMESTAMP | DATE => self.read(visitor, false, |scalar, visitor| as_time(scalar, name, visitor)),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: Name, _: &'static [Name], visitor: V) -> Result<V::Value> {
        self.read(visitor, false, |scalar, visitor| match scalar {
            Scalar::Text(text) => visitor.visit_enum(StrDeserializer::new(text)),
            other => as_stored_type(other, visitor),
        })
    }
}
