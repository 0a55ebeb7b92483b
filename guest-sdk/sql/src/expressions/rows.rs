//! Makes a SQL function of a closure on the values of one row. The closure's types are the function's.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, ListBuilder, PrimitiveArray, StringViewArray,
    StringViewBuilder,
};
use datafusion::arrow::datatypes::*;

use super::kernel::Kernel;
use super::{Binder, Typed};
use crate::error::{Result, bail};
use crate::types;

/// A type that a function can take. The function is not called for a null, and gives null, unless the type is an `Option`.
pub trait Argument {
    /// The value, which may borrow from its array.
    type Item<'a>;
    #[doc(hidden)]
    fn data_type() -> DataType;
    #[doc(hidden)]
    fn reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Option<Self::Item<'a>> + 'a;
}

/// A type that a function can give.
pub trait Value: Sized {
    #[doc(hidden)]
    fn data_type() -> DataType;
    #[doc(hidden)]
    fn collect(values: impl Iterator<Item = Option<Self>>) -> ArrayRef;
}

/// A [`Value`], or an `Option` of one for null, or a `Result` of either to fail the statement.
pub trait Output {
    /// What it holds.
    type Value: Value;
    #[doc(hidden)]
    fn into_result(self) -> Result<Option<Self::Value>>;
}

/// A closure of up to six [`Argument`]s that gives an [`Output`].
pub trait RowFunction<Signature>: Send + Sync + 'static {
    #[doc(hidden)]
    fn types() -> (Vec<DataType>, DataType);
    #[doc(hidden)]
    fn run(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef>;
}

/// Days since 1970.
#[derive(Clone, Copy)]
pub struct Date(pub i32);
/// A `TIMESTAMP`, in microseconds since 1970.
#[derive(Clone, Copy)]
pub struct Instant(pub i64);
/// A `TIMESTAMP_NTZ`. A `TIMESTAMP` that is given for one arrives as the session's local time.
#[derive(Clone, Copy)]
pub struct Local(pub i64);
/// A year-month interval.
#[derive(Clone, Copy)]
pub struct Months(pub i32);
/// A day-time interval.
#[derive(Clone, Copy)]
pub struct Micros(pub i64);
/// An `INTERVAL DAY`.
#[derive(Clone, Copy)]
pub struct Days(pub i32);

macro_rules! primitives {
    ($($rust:ty: $arrow:ty = $data_type:expr, $wrap:expr, $unwrap:expr;)*) => {$(
        impl Argument for $rust {
            type Item<'a> = Self;

            fn data_type() -> DataType {
                $data_type
            }

            fn reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Option<Self::Item<'a>> + 'a {
                let array = array.as_primitive::<$arrow>();
                move |row| array.is_valid(row).then(|| array.value(row)).map($wrap)
            }
        }

        impl Value for $rust {
            fn data_type() -> DataType {
                $data_type
            }

            fn collect(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
                let array = PrimitiveArray::<$arrow>::from_iter(values.map(|value| value.map::<<$arrow as ArrowPrimitiveType>::Native, _>($unwrap)));
                Arc::new(array.with_data_type($data_type))
            }
        }
    )*};
}

primitives! {
    i8: Int8Type = DataType::Int8, |it| it, |it| it;
    i16: Int16Type = DataType::Int16, |it| it, |it| it;
    i32: Int32Type = DataType::Int32, |it| it, |it| it;
    i64: Int64Type = DataType::Int64, |it| it, |it| it;
    f32: Float32Type = DataType::Float32, |it| it, |it| it;
    f64: Float64Type = DataType::Float64, |it| it, |it| it;
    Date: Date32Type = DataType::Date32, Date, |it| it.0;
    Instant: TimestampMicrosecondType = types::timestamp(), Instant, |it| it.0;
    Local: TimestampMicrosecondType = types::TIMESTAMP_NTZ, Local, |it| it.0;
    Months: IntervalYearMonthType = types::YEAR_MONTH, Months, |it| it.0;
    Micros: DurationMicrosecondType = types::DAY_TIME, Micros, |it| it.0;
    Days: IntervalDayTimeType = types::DAYS, |it| Days(it.days), |it| IntervalDayTime::new(it.0, 0);
}

macro_rules! arguments {
    ($($rust:ty => $item:ty = $data_type:expr, $view:expr;)*) => {$(
        impl Argument for $rust {
            type Item<'a> = $item;

            fn data_type() -> DataType {
                $data_type
            }

            fn reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Option<Self::Item<'a>> + 'a {
                let array = $view(array);
                move |row| array.is_valid(row).then(|| array.value(row).into())
            }
        }
    )*};
}

arguments! {
    bool => bool = DataType::Boolean, AsArray::as_boolean;
    &str => &'a str = types::STRING, AsArray::as_string_view;
    String => String = types::STRING, AsArray::as_string_view;
    &[u8] => &'a [u8] = DataType::Binary, AsArray::as_binary::<i32>;
}

impl<T: Argument> Argument for Option<T> {
    type Item<'a> = Option<T::Item<'a>>;

    fn data_type() -> DataType {
        T::data_type()
    }

    fn reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Option<Self::Item<'a>> + 'a {
        let read = T::reader(array);
        move |row| Some(read(row))
    }
}

macro_rules! values {
    ($($rust:ty: $array:ty = $data_type:expr;)*) => {$(
        impl Value for $rust {
            fn data_type() -> DataType {
                $data_type
            }

            fn collect(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
                Arc::new(<$array>::from_iter(Vec::from_iter(values)))
            }
        }
    )*};
}

values! {
    bool: BooleanArray = DataType::Boolean;
    String: StringViewArray = types::STRING;
    Vec<u8>: BinaryArray = DataType::Binary;
}

impl Value for Vec<String> {
    fn data_type() -> DataType {
        types::array(types::STRING)
    }

    fn collect(values: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        values.for_each(|list| lists.append_option(list.map(|list| list.into_iter().map(Some))));
        Arc::new(lists.finish())
    }
}

impl<T: Value> Output for T {
    type Value = T;

    fn into_result(self) -> Result<Option<T>> {
        Ok(Some(self))
    }
}

impl<T: Value> Output for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<Option<T>> {
        Ok(self)
    }
}

impl<T: Output, E: std::fmt::Display> Output for Result<T, E> {
    type Value = T::Value;

    fn into_result(self) -> Result<Option<T::Value>> {
        self.map_err(|error| crate::Error::of_function(&error.to_string()))?.into_result()
    }
}

macro_rules! row_function {
    ($($argument:ident $reader:ident),*) => {
        impl<F, R: Output, $($argument: Argument),*> RowFunction<fn($($argument),*) -> R> for F
        where
            F: Fn($($argument),*) -> R + for<'a> Fn($($argument::Item<'a>),*) -> R + Send + Sync + 'static,
        {
            fn types() -> (Vec<DataType>, DataType) {
                (vec![$($argument::data_type()),*], <R::Value as Value>::data_type())
            }

            fn run(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
                /// Picks the second of the closure's two bounds.
                fn call<R, $($argument),*>(function: impl Fn($($argument),*) -> R, ($($reader,)*): ($($argument,)*)) -> R {
                    function($($reader),*)
                }
                let [$($reader),*] = args else { unreachable!("the arguments were counted") };
                $(let $reader = $argument::reader($reader);)*
                let mut failure = None;
                let values = (0..rows).map(|_row| {
                    let result = call(self, ($($reader(_row)?,)*)).into_result();
                    result.unwrap_or_else(|error| {
                        failure.get_or_insert(error);
                        None
                    })
                });
                let array = Value::collect(values);
                failure.map_or(Ok(array), Err)
            }
        }
    };
}

row_function!();
row_function!(A a);
row_function!(A a, B b);
row_function!(A a, B b, C c);
row_function!(A a, B b, C c, D d);
row_function!(A a, B b, C c, D d, E e);
row_function!(A a, B b, C c, D d, E e, G g);

impl Binder {
    /// Calls a closure on each row, with Spark's implicit casts to the types that it takes. See [`Kernel`] for `name`.
    pub fn rows<S, F: RowFunction<S>>(
        &self,
        name: &str,
        args: impl Into<Vec<Typed>>,
        function: F,
    ) -> Result<Typed> {
        let (kernel, args) = self.row_kernel(name, args.into(), Arc::new(function))?;
        Ok(kernel.call(args))
    }

    pub(crate) fn row_kernel<S, F: RowFunction<S>>(
        &self,
        name: &str,
        args: Vec<Typed>,
        function: Arc<F>,
    ) -> Result<(Kernel, Vec<Typed>)> {
        let (takes, returns) = F::types();
        let run = move |args: &[datafusion::logical_expr::ColumnarValue], rows| {
            function.run(&args.iter().map(|arg| arg.to_array(rows)).collect::<Result<Vec<_>, _>>()?, rows)
        };
        Ok((Kernel::of_values(name, returns, run), self.arguments(name, args, &takes)?))
    }

    /// Applies Spark's implicit casts to a function's arguments.
    pub fn arguments(&self, function: &str, args: Vec<Typed>, takes: &[DataType]) -> Result<Vec<Typed>> {
        if args.len() != takes.len() {
            bail!("WRONG_NUM_ARGS", "{function} takes {} arguments, and has {}", takes.len(), args.len());
        }
        args.into_iter().zip(takes).map(|(arg, to)| self.implicit(function, arg, to)).collect()
    }
}
