//! Scalar functions, by Spark's names. One that is not listed is refused.

mod array_search;
mod arrays;
mod bitwise;
mod building;
mod conditional;
mod dates;
mod datetime_fields;
mod datetime_texts;
mod encodings;
mod hashes;
mod json_paths;
mod json_values;
mod maps;
mod math;
mod number_formats;
mod random;
mod regexps;
mod rounding;
mod sequence;
mod strings;
mod structs;
mod substrings;
mod times;
mod urls;

use std::ops::RangeInclusive;

use super::{Binder, Typed, aggregates, lambdas, names, windows};
use crate::error::{Result, bail};

/// A function's names with spaces between, how many arguments it takes, and what builds it.
pub type Definition<B> = (&'static str, RangeInclusive<usize>, B);
type Scalar = Definition<fn(Call) -> Result<Typed>>;

const TOPICS: &[&[Scalar]] = &[
    bitwise::FUNCTIONS,
    conditional::FUNCTIONS,
    dates::FUNCTIONS,
    datetime_fields::FUNCTIONS,
    datetime_texts::FUNCTIONS,
    encodings::FUNCTIONS,
    hashes::FUNCTIONS,
    math::FUNCTIONS,
    number_formats::FUNCTIONS,
    random::FUNCTIONS,
    regexps::FUNCTIONS,
    rounding::FUNCTIONS,
    strings::FUNCTIONS,
    substrings::FUNCTIONS,
    times::FUNCTIONS,
    urls::FUNCTIONS,
    arrays::FUNCTIONS,
    array_search::FUNCTIONS,
    sequence::FUNCTIONS,
    maps::FUNCTIONS,
    structs::FUNCTIONS,
    json_paths::FUNCTIONS,
    json_values::FUNCTIONS,
];

/// A call of a scalar function.
pub struct Call<'b> {
    pub binder: &'b Binder,
    /// In lower case.
    pub name: &'b str,
    pub args: Vec<Typed>,
}

/// Finds a function, and checks the number of its arguments.
pub fn lookup<'d, B>(definitions: &'d [Definition<B>], name: &str, args: usize) -> Result<Option<&'d B>> {
    let Some((_, takes, build)) =
        definitions.iter().find(|(names, ..)| names.split(' ').any(|known| known == name))
    else {
        return Ok(None);
    };
    if !takes.contains(&args) {
        let takes = match (*takes.start(), *takes.end()) {
            (least, usize::MAX) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        bail!("WRONG_NUM_ARGS", "{name} takes {takes} arguments, and has {args}");
    }
    Ok(Some(build))
}

/// The names of all functions, of every kind.
pub fn all_names() -> impl Iterator<Item = &'static str> + Clone {
    let scalar = TOPICS.iter().flat_map(|topic| topic.iter()).map(|it| it.0);
    let others = aggregates::FUNCTIONS.iter().chain(windows::FUNCTIONS).map(|it| it.0);
    scalar.chain(others).chain(lambdas::FUNCTIONS.iter().map(|it| it.0)).flat_map(|names| names.split(' '))
}

impl Binder {
    /// Gives `None` if there is no such scalar function.
    pub fn try_call(&self, name: &str, args: Vec<Typed>) -> Result<Option<Typed>> {
        for topic in TOPICS {
            if let Some(build) = lookup(topic, name, args.len())? {
                let column = format!("{name}({})", names(&args));
                return Ok(Some(build(Call { binder: self, name, args })?.or_named(column)));
            }
        }
        Ok(None)
    }

    /// Calls a function that some syntax, or another function, stands for.
    pub fn call(&self, name: &str, args: impl Into<Vec<Typed>>) -> Result<Typed> {
        self.try_call(name, args.into())?.ok_or_else(|| crate::Error::unsupported(name))
    }
}

impl Call<'_> {
    /// Builds the function from a closure on one row.
    fn rows<S>(self, function: impl super::rows::RowFunction<S>) -> Result<Typed> {
        self.binder.rows(self.name, self.args, function)
    }
}

impl Typed {
    /// A function is named after its call, unless it has marked a name of its own with [`Typed::called`].
    pub(super) fn or_named(self, usual: String) -> Self {
        let own = self.name.strip_prefix('\0').map(String::from);
        self.named(own.unwrap_or(usual))
    }

    /// Gives a function's result a name that is not the usual `function(arguments)`.
    pub fn called(self, name: impl std::fmt::Display) -> Self {
        self.named(format!("\0{name}"))
    }
}
