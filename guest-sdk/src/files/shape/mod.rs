//! Discovers a type's structure without a value of it, by watching what it asks of a deserializer.
//!
//! Each part of the type is found by a separate deserialization, which is steered to that part and stopped there. So a
//! field that rejects every dummy value does not hide the others.

mod flattened;
mod logical;
mod probe;

use serde::de::DeserializeOwned;

pub use self::flattened::{FlattenedFields, likely_field_names};
pub use self::logical::LogicalType;
use self::probe::{DUMMY_TEXTS, DummyKind, Probe, ProbeOutcome, ProbedKind, REPEAT_FIELD};

const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Bool,
    Integer {
        bits: u8,
        signed: bool,
    },
    F32,
    F64,
    /// A string, a character or an enum.
    Text,
    Bytes,
    Timestamp,
    Date,
    /// Only [`with_logical_types`](Shape::with_logical_types) finds these.
    Logical(LogicalType),
    Option(Box<Shape>),
    List(Box<Shape>),
    Map(Box<[Shape; 2]>),
    Tuple(Vec<Shape>),
    Struct(Vec<Field>),
    /// The shape depends on the value, or the type is recursive.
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

    /// The indexes of the columns with exactly this field's name, or else of those that differ only in case or spacing.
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
        let run = |probe: Probe| match probe_type::<T>(probe) {
            ProbeOutcome::Found(ProbedKind::Logical(_, shown), name) => {
                ProbeOutcome::Found(ProbedKind::Plain(shown), name)
            }
            outcome => outcome,
        };
        explore(&run, &mut Vec::new(), &mut Vec::new())
    }

    pub fn with_logical_types<T: DeserializeOwned>() -> Self {
        explore(&probe_type::<T>, &mut Vec::new(), &mut Vec::new())
    }

    pub fn without_option(&self) -> &Self {
        if let Self::Option(inner) = self { inner.without_option() } else { self }
    }

    pub fn is_option(&self) -> bool {
        matches!(self, Self::Option(_))
    }

    /// Whether a record of this shape finds its columns by name, and not by position.
    pub fn has_names(&self) -> bool {
        matches!(self, Self::Struct(_) | Self::Map(_) | Self::Unknown)
    }
}

fn probe_type<T: DeserializeOwned>(probe: Probe) -> ProbeOutcome {
    T::deserialize(probe).err().unwrap_or(ProbeOutcome::Refused)
}

fn explore(
    run: &dyn Fn(Probe) -> ProbeOutcome,
    path: &mut Vec<usize>,
    outer: &mut Vec<&'static str>,
) -> Shape {
    let ask = |path: &[usize]| {
        let mut stops =
            DUMMY_TEXTS.iter().map(|text| run(Probe { path: Some(path), text, untyped: DummyKind::Null }));
        stops
            .find(|stop| matches!(stop, ProbeOutcome::Found(..) | ProbeOutcome::Twice(_)))
            .unwrap_or(ProbeOutcome::Refused)
    };
    let ProbeOutcome::Found(kind, name) = ask(path) else { return Shape::Unknown };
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
        ProbedKind::Plain(shape) => shape,
        ProbedKind::Logical(logical, _) => Shape::Logical(logical),
        ProbedKind::Option => Shape::Option(part(0).into()),
        ProbedKind::List => Shape::List(part(0).into()),
        ProbedKind::Map => Shape::Map([part(0), part(1)].into()),
        ProbedKind::Tuple(len) => Shape::Tuple((0..len).map(part).collect()),
        ProbedKind::Struct(names) => {
            let mut fields = Vec::<Field>::new();
            for (step, &alias) in names.iter().enumerate() {
                let name = match ask(&[&here[..], &[step, REPEAT_FIELD]].concat()) {
                    ProbeOutcome::Twice(name) => name,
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
