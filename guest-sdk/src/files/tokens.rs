//! Serializes any serde value into a flat list of tokens, in a buffer that is reused for the next value.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;

use itertools::Itertools;
use serde::ser::{self, Serialize, SerializeStruct as _, Serializer};

use super::record_error::{RecordError, Result};
use crate::data::time::{DATE, TIMESTAMP};
use crate::hash::FastState;
use crate::{Date, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Null,
    /// A field that serde was told to leave out.
    Skipped,
    /// The key of an entry that goes into a folder's name, and not into the file.
    Omitted,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    /// The digits of an integer of 128 bits.
    Wide(Range<usize>),
    F32(f32),
    F64(f64),
    Text(Range<usize>),
    /// The name of a field or a variant.
    Name(&'static str),
    Bytes(Range<usize>),
    Timestamp(Timestamp),
    Date(Date),
    /// A list. Its elements are the following tokens, up to this index.
    List(usize),
    /// A map, a struct or a variant with contents. Its keys and values alternate, up to this index.
    Map(usize),
}

#[derive(Default)]
pub struct TokenBuffer {
    tokens: Vec<Token>,
    text: String,
    bytes: Vec<u8>,
    /// Set while a `Timestamp` or a `Date` is serialized, so that it writes its number instead of text.
    is_compact: bool,
    /// The Rust type of each field of a struct, by the index of its key, if those are wanted.
    field_types: Option<Vec<(usize, Name)>>,
}

#[derive(Clone, Copy)]
pub struct Value<'t> {
    tokens: &'t TokenBuffer,
    at: usize,
}

impl TokenBuffer {
    pub fn of(&mut self, value: &impl Serialize) -> Result<Value<'_>> {
        self.tokens.clear();
        self.text.clear();
        self.bytes.clear();
        value.serialize(&mut *self)?;
        Ok(self.at(0))
    }

    /// Like [`of`](Self::of), but the fields of structs have their [`field_type`](Value::field_type).
    pub fn with_field_types(value: &impl Serialize) -> Result<Self> {
        let mut tokens = Self { field_types: Some(Vec::new()), ..Self::default() };
        tokens.of(value)?;
        Ok(tokens)
    }

    /// The value at an [`index`](Value::index).
    #[inline]
    pub fn at(&self, index: usize) -> Value<'_> {
        Value { tokens: self, at: index }
    }

    /// Hides the entry whose key is at this index from [`entries`](Value::entries).
    #[inline]
    pub fn omit(&mut self, key: usize) {
        self.tokens[key] = Token::Omitted;
    }

    #[inline]
    fn push(&mut self, token: Token) -> Result {
        self.tokens.push(token);
        Ok(())
    }

    fn keep(&mut self, text: &str) -> Range<usize> {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }

    fn open(&mut self, variant: Option<&'static str>, token: Token) -> Result<OpenCompound<'_>> {
        let first = self.tokens.len();
        if let Some(variant) = variant {
            self.tokens.extend([Token::Map(0), Token::Name(variant)]);
        }
        self.tokens.push(token);
        Ok(OpenCompound { starts: [first, self.tokens.len() - 1], tokens: self })
    }
}

impl<'t> Value<'t> {
    pub fn index(self) -> usize {
        self.at
    }

    /// For the key of a struct's field, the name of the field's Rust type.
    pub fn field_type(self) -> Option<Name> {
        self.tokens.field_types.as_ref()?.iter().find(|(at, _)| *at == self.at).map(|(_, name)| *name)
    }

    pub fn digest(self) -> u64 {
        let mut hasher = FastState.build_hasher();
        for value in (self.at..self.end()).map(|at| Self { at, ..self }) {
            std::mem::discriminant(value.token()).hash(&mut hasher);
            match *value.token() {
                Token::Bool(value) => value.hash(&mut hasher),
                Token::Signed(number) => number.hash(&mut hasher),
                Token::Unsigned(number) => number.hash(&mut hasher),
                Token::F32(number) => number.to_bits().hash(&mut hasher),
                Token::F64(number) => number.to_bits().hash(&mut hasher),
                Token::Timestamp(time) => time.hash(&mut hasher),
                Token::Date(date) => date.hash(&mut hasher),
                Token::List(end) | Token::Map(end) => end.hash(&mut hasher),
                _ => value.bytes().hash(&mut hasher),
            }
        }
        hasher.finish()
    }

    pub fn token(self) -> &'t Token {
        &self.tokens.tokens[self.at]
    }

    #[inline]
    pub fn text(self) -> Option<&'t str> {
        match self.token() {
            Token::Text(range) | Token::Wide(range) => Some(&self.tokens.text[range.clone()]),
            Token::Name(name) => Some(name),
            _ => None,
        }
    }

    /// Whether this key is `name`. Each row compares all its keys, and a call to `memcmp` costs more than a short name.
    #[inline]
    pub fn is_named(self, name: &str) -> bool {
        self.text().is_some_and(|text| {
            text.len() == name.len() && text.bytes().zip(name.bytes()).all(|(a, b)| a == b)
        })
    }

    pub fn bytes(self) -> Option<&'t [u8]> {
        match self.token() {
            Token::Bytes(range) => Some(&self.tokens.bytes[range.clone()]),
            _ => self.text().map(str::as_bytes),
        }
    }

    fn end(self) -> usize {
        if let Token::List(end) | Token::Map(end) = self.token() { *end } else { self.at + 1 }
    }

    pub fn parts(self) -> impl Iterator<Item = Self> + Clone {
        let (mut at, end) = (self.at + 1, self.end());
        std::iter::from_fn(move || (at < end).then_some(Self { at, ..self }).inspect(|part| at = part.end()))
    }

    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> + Clone {
        self.parts().tuples().filter(|(key, _): &(Self, Self)| !matches!(key.token(), Token::Omitted))
    }

    /// Fails if the value holds NaN or an infinity, which the JSON writer would silently turn into `null`.
    pub fn check_for_json(self) -> Result {
        let number = match *self.token() {
            Token::F32(number) => number.into(),
            Token::F64(number) => number,
            Token::Map(_) => {
                let in_field =
                    |key: Self| move |error: RecordError| error.in_field(key.text().unwrap_or("?"));
                return self
                    .entries()
                    .try_for_each(|(key, value)| value.check_for_json().map_err(in_field(key)));
            }
            _ => return self.parts().try_for_each(Self::check_for_json),
        };
        if number.is_finite() {
            return Ok(());
        }
        Err(RecordError::new(format_args!("JSON cannot hold {number}; make it None, or save Parquet")))
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        let text = self.text().unwrap_or_default();
        match *self.token() {
            Token::Null | Token::Skipped | Token::Omitted => to.serialize_none(),
            Token::Bool(value) => to.serialize_bool(value),
            Token::Signed(number) => to.serialize_i64(number),
            Token::Unsigned(number) => to.serialize_u64(number),
            Token::Wide(_) => match text.parse() {
                Ok(number) => to.serialize_i128(number),
                Err(_) => to.serialize_u128(text.parse().map_err(ser::Error::custom)?),
            },
            Token::F32(number) => to.serialize_f32(number),
            Token::F64(number) => to.serialize_f64(number),
            Token::Text(_) | Token::Name(_) => to.serialize_str(text),
            Token::Bytes(_) => to.serialize_bytes(self.bytes().unwrap_or_default()),
            Token::Timestamp(time) => time.serialize(to),
            Token::Date(date) => date.serialize(to),
            Token::List(_) => to.collect_seq(self.parts()),
            // serde_json knows its raw values and its long numbers by the name of a struct.
            Token::Map(_)
                if let Some((key, value)) = self.entries().next()
                    && let Token::Name(name) = *key.token()
                    && name.starts_with("$serde_json::private::") =>
            {
                let mut special = to.serialize_struct(name, 1)?;
                special.serialize_field(name, &value)?;
                special.end()
            }
            Token::Map(_) => {
                to.collect_map(self.entries().filter(|(_, value)| *value.token() != Token::Skipped))
            }
        }
    }
}

macro_rules! scalars {
    ($($token:ident: $($method:ident($type:ty))*;)*) => {$($(
        #[inline]
        fn $method(self, value: $type) -> Result {
            self.push(Token::$token(value.into()))
        }
    )*)*};
}

type Name = &'static str;

impl<'t> Serializer for &'t mut TokenBuffer {
    type Ok = ();
    type Error = RecordError;
    type SerializeSeq = OpenCompound<'t>;
    type SerializeTuple = OpenCompound<'t>;
    type SerializeTupleStruct = OpenCompound<'t>;
    type SerializeTupleVariant = OpenCompound<'t>;
    type SerializeMap = OpenCompound<'t>;
    type SerializeStruct = OpenCompound<'t>;
    type SerializeStructVariant = OpenCompound<'t>;

    scalars! {
        Bool: serialize_bool(bool);
        Signed: serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64);
        Unsigned: serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64);
        F32: serialize_f32(f32);
        F64: serialize_f64(f64);
    }

    fn is_human_readable(&self) -> bool {
        !self.is_compact
    }

    fn serialize_i128(self, number: i128) -> Result {
        let digits = self.keep(&number.to_string());
        self.push(Token::Wide(digits))
    }

    fn serialize_u128(self, number: u128) -> Result {
        let digits = self.keep(&number.to_string());
        self.push(Token::Wide(digits))
    }

    fn serialize_char(self, letter: char) -> Result {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result {
        let text = self.keep(text);
        self.push(Token::Text(text))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        self.bytes.extend_from_slice(bytes);
        self.push(Token::Bytes(self.bytes.len() - bytes.len()..self.bytes.len()))
    }

    fn serialize_none(self) -> Result {
        self.push(Token::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        let at = self.tokens.len();
        value.serialize(&mut *self)?;
        match self.tokens[at] {
            Token::Null => {
                Err(RecordError::new("`Some(None)` would read back as `None`; use an enum, or save objects"))
            }
            _ => Ok(()),
        }
    }

    fn serialize_unit(self) -> Result {
        self.push(Token::Null)
    }

    fn serialize_unit_struct(self, _: Name) -> Result {
        self.push(Token::Null)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result {
        self.push(Token::Name(variant))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result {
        if name != TIMESTAMP && name != DATE {
            return value.serialize(self);
        }
        self.is_compact = true;
        value.serialize(&mut *self)?;
        self.is_compact = false;
        let token = match self.tokens.pop() {
            Some(Token::Signed(micros)) if name == TIMESTAMP => {
                Timestamp::from_micros(micros).map(Token::Timestamp)
            }
            Some(Token::Signed(days)) => Date::from_days(days).map(Token::Date),
            _ => None,
        };
        self.push(token.ok_or_else(|| RecordError::new("a type has taken the name of a time"))?)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result {
        let map = self.open(None, Token::Map(0))?;
        map.tokens.push(Token::Name(variant))?;
        value.serialize(&mut *map.tokens).map_err(|error| error.in_field(variant))?;
        map.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<OpenCompound<'t>> {
        self.open(None, Token::List(0))
    }

    fn serialize_tuple(self, _: usize) -> Result<OpenCompound<'t>> {
        self.open(None, Token::List(0))
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<OpenCompound<'t>> {
        self.open(None, Token::List(0))
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<OpenCompound<'t>> {
        self.open(Some(variant), Token::List(0))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<OpenCompound<'t>> {
        self.open(None, Token::Map(0))
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<OpenCompound<'t>> {
        self.open(None, Token::Map(0))
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<OpenCompound<'t>> {
        self.open(Some(variant), Token::Map(0))
    }
}

/// A list or a map whose parts are being added.
pub struct OpenCompound<'t> {
    tokens: &'t mut TokenBuffer,
    /// The indexes of the tokens that `close` completes: that of the enclosing variant, if any, and the compound's own.
    starts: [usize; 2],
}

impl OpenCompound<'_> {
    fn close(self) -> Result {
        let len = self.tokens.tokens.len();
        for start in self.starts {
            if let Token::List(end) | Token::Map(end) = &mut self.tokens.tokens[start] {
                *end = len;
            }
        }
        Ok(())
    }
}

macro_rules! compounds {
    ([$($trait:ident: $($method:ident)*;)*] named: $($named:ident)*) => {
        $(impl ser::$trait for OpenCompound<'_> {
            type Ok = ();
            type Error = RecordError;

            $(fn $method<T: Serialize + ?Sized>(&mut self, part: &T) -> Result {
                part.serialize(&mut *self.tokens)
            })*

            fn end(self) -> Result {
                self.close()
            }
        })*

        $(impl ser::$named for OpenCompound<'_> {
            type Ok = ();
            type Error = RecordError;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result {
                if let Some(types) = &mut self.tokens.field_types {
                    types.push((self.tokens.tokens.len(), std::any::type_name::<T>()));
                }
                self.tokens.push(Token::Name(name))?;
                value.serialize(&mut *self.tokens).map_err(|error| error.in_field(name))
            }

            fn skip_field(&mut self, name: Name) -> Result {
                self.tokens.push(Token::Name(name))?;
                self.tokens.push(Token::Skipped)
            }

            fn end(self) -> Result {
                self.close()
            }
        })*
    };
}

compounds! {
    [
        SerializeSeq: serialize_element;
        SerializeTuple: serialize_element;
        SerializeTupleStruct: serialize_field;
        SerializeTupleVariant: serialize_field;
        SerializeMap: serialize_key serialize_value;
    ]
    named: SerializeStruct SerializeStructVariant
}
