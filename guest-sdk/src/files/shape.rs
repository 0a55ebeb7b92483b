//! Learns what a type holds without a value of it, by watching what it asks of a deserializer.
//!
//! Each part of the type is found by a run of its own, which is led to that part and stopped there. So a
//! field that accepts no made-up value does not hide the others.

use std::any::type_name;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use crate::data::time::{DATE, TIMESTAMP};

const MAX_DEPTH: usize = 32;
/// Made-up text, for the parts of a tuple or a map that come before the one that is sought.
const TEXTS: [&str; 6] = [
    "1",
    "2000-01-01",
    "2000-01-01T00:00:00",
    "2000-01-01T00:00:00Z",
    "00000000-0000-0000-0000-000000000000",
    "0.0.0.0",
];
/// As a step after a field's: give the field twice, so that the type says which name is its own.
const TWICE: usize = usize::MAX;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Bool,
    Integer {
        bits: u8,
        signed: bool,
    },
    F32,
    F64,
    /// Also an enum.
    Text,
    Bytes,
    Timestamp,
    Date,
    Option(Box<Shape>),
    List(Box<Shape>),
    Map(Box<[Shape; 2]>),
    Tuple(Vec<Shape>),
    Struct(Vec<Field>),
    /// It depends on the value, or holds itself.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: &'static str,
    pub aliases: Vec<&'static str>,
    pub shape: Shape,
}

impl Field {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.aliases.iter().copied())
    }

    /// The columns that have its very name, or else those that have it in another spelling.
    pub fn find_in(&self, columns: &[impl AsRef<str>]) -> Vec<usize> {
        fn plain(name: &str) -> impl Iterator<Item = char> {
            let letters =
                name.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}').chars();
            letters
                .flat_map(char::to_lowercase)
                .map(|letter| if letter == ' ' || letter == '-' { '_' } else { letter })
        }
        let matching = |same: fn(&str, &str) -> bool| {
            let is_ours = |at: &usize| self.names().any(|name| same(name, columns[*at].as_ref()));
            Vec::from_iter((0..columns.len()).filter(is_ours))
        };
        Some(matching(|name, column| name == column))
            .filter(|exact| !exact.is_empty())
            .unwrap_or_else(|| matching(|name, column| plain(name).eq(plain(column))))
    }
}

impl Shape {
    pub fn of<T: DeserializeOwned>() -> Self {
        let run = |probe: Probe| T::deserialize(probe).err().unwrap_or(Stop::Refused);
        explore(&run, &mut Vec::new(), &mut Vec::new())
    }

    pub fn without_option(&self) -> &Self {
        if let Self::Option(inner) = self { inner.without_option() } else { self }
    }
}

fn explore(run: &dyn Fn(Probe) -> Stop, path: &mut Vec<usize>, outer: &mut Vec<&'static str>) -> Shape {
    let ask = |path: &[usize]| {
        let mut stops = TEXTS.iter().map(|text| run(Probe { path: Some(path), text }));
        stops.find(|stop| !matches!(stop, Stop::Refused)).unwrap_or(Stop::Refused)
    };
    let Stop::Found(kind, name) = ask(path) else { return Shape::Unknown };
    if path.len() > MAX_DEPTH || outer.contains(&name) {
        return Shape::Unknown;
    }
    outer.push(name);
    let here = path.clone();
    let mut part = |step| {
        path.push(step);
        let shape = explore(run, path, outer);
        path.pop();
        shape
    };
    let shape = match kind {
        Kind::Plain(shape) => shape,
        Kind::Option => Shape::Option(part(0).into()),
        Kind::List => Shape::List(part(0).into()),
        Kind::Map => Shape::Map([part(0), part(1)].into()),
        Kind::Tuple(len) => Shape::Tuple((0..len).map(part).collect()),
        Kind::Struct(names) => {
            let mut fields = Vec::<Field>::new();
            for (step, &alias) in names.iter().enumerate() {
                let name = match ask(&[&here[..], &[step, TWICE]].concat()) {
                    Stop::Twice(name) => name,
                    _ => alias,
                };
                let at = fields.iter().position(|field| field.name == name).unwrap_or_else(|| {
                    fields.push(Field { name, aliases: Vec::new(), shape: part(step) });
                    fields.len() - 1
                });
                fields[at].aliases.extend((alias != name).then_some(alias));
            }
            Shape::Struct(fields)
        }
    };
    outer.pop();
    shape
}

#[derive(Debug)]
enum Kind {
    Plain(Shape),
    Option,
    List,
    Map,
    Tuple(usize),
    Struct(&'static [&'static str]),
}

#[derive(Debug)]
enum Stop {
    /// With the name of the type.
    Found(Kind, &'static str),
    Twice(&'static str),
    Refused,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the type is only being looked at")
    }
}

impl std::error::Error for Stop {}

impl de::Error for Stop {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Refused
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::Twice(field)
    }
}

#[derive(Clone, Copy)]
struct Probe<'p> {
    /// The steps to the part that is sought. With `None`, it makes up a value.
    path: Option<&'p [usize]>,
    text: &'p str,
}

impl Probe<'_> {
    fn filler(self) -> Self {
        Self { path: None, ..self }
    }

    /// Stops here, or gives the next step and the probe that goes on from it.
    fn step<T>(self, kind: Kind) -> Result<Option<(usize, Self)>, Stop> {
        match self.path {
            None => Ok(None),
            Some([]) => Err(Stop::Found(kind, type_name::<T>())),
            Some([step, rest @ ..]) => {
                Ok(Some((*step, Self { path: (rest != [TWICE]).then_some(rest), ..self })))
            }
        }
    }
}

impl IntoDeserializer<'_, Stop> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! plain {
    ($($method:ident $shape:expr => $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
            self.step::<V::Value>(Kind::Plain($shape))?;
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Stop;

    plain! {
        deserialize_any Shape::Unknown => visit_unit();
        deserialize_bool Shape::Bool => visit_bool(false);
        deserialize_i8 Shape::Integer { bits: 8, signed: true } => visit_i8(1);
        deserialize_i16 Shape::Integer { bits: 16, signed: true } => visit_i16(1);
        deserialize_i32 Shape::Integer { bits: 32, signed: true } => visit_i32(1);
        deserialize_i64 Shape::Integer { bits: 64, signed: true } => visit_i64(1);
        deserialize_i128 Shape::Integer { bits: 128, signed: true } => visit_i128(1);
        deserialize_u8 Shape::Integer { bits: 8, signed: false } => visit_u8(1);
        deserialize_u16 Shape::Integer { bits: 16, signed: false } => visit_u16(1);
        deserialize_u32 Shape::Integer { bits: 32, signed: false } => visit_u32(1);
        deserialize_u64 Shape::Integer { bits: 64, signed: false } => visit_u64(1);
        deserialize_u128 Shape::Integer { bits: 128, signed: false } => visit_u128(1);
        deserialize_f32 Shape::F32 => visit_f32(1.0);
        deserialize_f64 Shape::F64 => visit_f64(1.0);
        deserialize_char Shape::Text => visit_char('1');
        deserialize_bytes Shape::Bytes => visit_bytes(&[]);
        deserialize_byte_buf Shape::Bytes => visit_bytes(&[]);
    }

    serde::forward_to_deserialize_any!(unit unit_struct identifier ignored_any);

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.step::<V::Value>(Kind::Plain(Shape::Text))?;
        visitor.visit_str(self.text)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_str(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.step::<V::Value>(Kind::Plain(Shape::Text))?;
        visitor.visit_enum(StrDeserializer::new(variants.first().ok_or(Stop::Refused)?))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        match name {
            TIMESTAMP => self.step::<V::Value>(Kind::Plain(Shape::Timestamp))?,
            DATE => self.step::<V::Value>(Kind::Plain(Shape::Date))?,
            _ => return visitor.visit_newtype_struct(self),
        };
        visitor.visit_i64(0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        match self.step::<V::Value>(Kind::Option)? {
            Some((_, inner)) => visitor.visit_some(inner),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        let item = self.step::<V::Value>(Kind::List)?.map(|(_, item)| item);
        visitor.visit_seq(SeqDeserializer::new(item.into_iter()))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        let sought = self.step::<V::Value>(Kind::Tuple(len))?;
        let part = |at| sought.filter(|(step, _)| *step == at).map_or(self.filler(), |(_, part)| part);
        visitor.visit_seq(SeqDeserializer::new((0..len).map(part)))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        let entry = self.step::<V::Value>(Kind::Map)?;
        let entry = entry.map(|(step, part)| (if step == 0 { part } else { self.filler() }, part));
        visitor.visit_map(MapDeserializer::new(entry.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        match self.step::<V::Value>(Kind::Struct(names))? {
            Some((step, field)) => {
                visitor.visit_map(MapDeserializer::new([(names[step], field); 2].into_iter()))
            }
            None => visitor.visit_seq(SeqDeserializer::new(std::iter::repeat_n(self, names.len()))),
        }
    }
}
