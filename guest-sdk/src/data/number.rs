use super::{Data, Float};

/// An integer, a float or a [`Float`]: what can be summed and have statistics. It is sealed.
pub trait Number: Data + Copy + Default + Arithmetic {}

/// Out of users' reach, so that it can grow.
pub trait Arithmetic: Sized {
    fn to_f64(self) -> f64;
    /// `None` on overflow.
    fn plus(self, other: Self) -> Option<Self>;
}

macro_rules! numbers {
    ($($type:ty),*: $to_f64:expr, $plus:expr) => {$(
        impl Number for $type {}

        impl Arithmetic for $type {
            #[inline]
            fn to_f64(self) -> f64 {
                let to_f64: fn(Self) -> f64 = $to_f64;
                to_f64(self)
            }

            #[inline]
            fn plus(self, other: Self) -> Option<Self> {
                let plus: fn(Self, Self) -> Option<Self> = $plus;
                plus(self, other)
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize: |n| n as f64, Self::checked_add);
numbers!(f32, f64: f64::from, |a, b| Some(a + b));
numbers!(Float: |n| n.0, |a, b| Some(Float(a.0 + b.0)));
