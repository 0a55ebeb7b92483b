//! The traits that items and keys must have, and the SDK's own item types.

mod exact_sum;
mod float;
pub(crate) mod line_ending;
mod number;
pub(crate) mod scan;
mod text;
pub mod time;
pub(crate) mod utf8;

use std::fmt::Display;
use std::hash::Hash;
use std::io::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::exact_sum::ExactSum;
pub use self::float::Float;
pub use self::number::Number;
pub use self::text::Text;
pub use self::time::{Date, Timestamp};

/// An item that can be shuffled, cached or collected: any owned type with serde's traits.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be shuffled, cached or collected",
    note = "derive serde's `Serialize` and `Deserialize`, and own the data: `String` in place of `&str`"
)]
pub trait Data: Serialize + DeserializeOwned + 'static {}

impl<T: Serialize + DeserializeOwned + 'static> Data for T {}

/// What pairs can be grouped and joined by. A raw float is not one, but a [`Float`] is.
///
/// ```compile_fail,E0277
/// # let sc = nmhost_sdk::SparkContext::new().unwrap();
/// sc.parallelize(vec![0.5_f64], 1).distinct();
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key",
    note = "a key needs `Hash`, `Eq` and serde's traits; wrap a float in `nmhost_sdk::Float`"
)]
pub trait Key: Data + Hash + Eq {}

impl<T: Data + Hash + Eq> Key for T {}

/// Appends an item's text and a line feed. A `String` bypasses the formatter, which costs more than its copy.
#[inline]
pub(crate) fn write_line(item: &impl Display, into: &mut Vec<u8>) {
    match castaway::cast!(item, &String) {
        Ok(text) => into.extend_from_slice(text.as_bytes()),
        Err(item) => write!(into, "{item}").unwrap_or_else(crate::task::fail_fatally),
    }
    into.push(b'\n');
}
