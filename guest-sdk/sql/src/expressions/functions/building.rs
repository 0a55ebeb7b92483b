//! What the functions on atomic values are built with. Each builder names its result after the call as it then stands.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;

use super::Call;
use crate::error::{Result, refuse};
use crate::expressions::kernel::Kernel;
use crate::expressions::rows::RowFunction;
use crate::expressions::{Typed, names};
use crate::types::STRING;

const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Checks the size of a value before it is made, and gives it back.
pub fn within_limit(bytes: u64) -> Result<usize> {
    if bytes > MAX_TEXT_BYTES {
        refuse!("making a value of more than 64 MiB; split it among rows");
    }
    Ok(bytes as usize)
}

/// A constant with the name that it would have if it were written out.
pub fn written(value: impl Into<datafusion::common::ScalarValue> + ToString) -> Typed {
    let name = value.to_string();
    Typed::literal(value).named(name)
}

/// Spark shows some functions in capitals.
pub fn in_capitals(mut value: Typed) -> Typed {
    let end = value.name.find('(').unwrap_or(0);
    value.name[..end].make_ascii_uppercase();
    value
}

/// Remembers what the last pattern was compiled to, since most calls have only one.
pub struct Compiler<T> {
    compile: fn(&str) -> Result<T>,
    last: Mutex<Option<(String, Arc<T>)>>,
}

impl<T> Compiler<T> {
    pub fn get(&self, pattern: &str) -> Result<Arc<T>> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        match &*last {
            Some((known, compiled)) if known == pattern => Ok(compiled.clone()),
            _ => Ok(last.insert((pattern.into(), Arc::new((self.compile)(pattern)?))).1.clone()),
        }
    }
}

impl<'b> Call<'b> {
    /// Goes on under another name.
    pub(super) fn alias(self, name: &'b str) -> Self {
        Self { name, ..self }
    }

    /// Supplies the argument at `index`, if the call ends before it.
    pub(super) fn defaulting(mut self, index: usize, value: Typed) -> Self {
        self.args.extend((self.args.len() == index).then_some(value));
        self
    }

    pub(super) fn spelling(&self) -> String {
        format!("{}({})", self.name, names(&self.args))
    }

    /// Fails unless an argument is of a type that `fits`, or is NULL.
    pub(super) fn requiring(self, index: usize, wanted: &str, fits: fn(&DataType) -> bool) -> Result<Self> {
        match &self.args[index] {
            arg if arg.data_type.is_null() || fits(&arg.data_type) => Ok(self),
            arg => Err(arg.mismatch(self.name, wanted)),
        }
    }

    /// A constant pattern is compiled now, so that a bad one fails before any task runs.
    pub(super) fn compiler<T>(&self, index: usize, compile: fn(&str) -> Result<T>) -> Result<Compiler<T>> {
        let compiler = Compiler { compile, last: Mutex::new(None) };
        if self.args[index].expr.as_literal().is_some()
            && let Some(pattern) = self.args[index].constant_text()?
        {
            compiler.get(&pattern)?;
        }
        Ok(compiler)
    }

    /// Builds the function from a closure on one row that cannot fail.
    pub(super) fn total<S>(self, function: impl RowFunction<S>) -> Result<Typed> {
        let name = self.spelling();
        let (kernel, args) = self.binder.row_kernel(self.name, self.args, Arc::new(function))?;
        Ok(kernel.infallible().call(args).called(name))
    }

    /// Builds the function from a closure on one row that can.
    pub(super) fn partial<S>(self, function: impl RowFunction<S>) -> Result<Typed> {
        let name = self.spelling();
        Ok(self.rows(function)?.called(name))
    }

    pub(super) fn with_kernel(self, takes: &[DataType], kernel: Kernel) -> Result<Typed> {
        let name = self.spelling();
        Ok(kernel.call(self.binder.arguments(self.name, self.args, takes)?).called(name))
    }

    pub(super) fn with_library(self, takes: &[DataType], function: Arc<ScalarUDF>) -> Result<Typed> {
        self.binder.library(function, self.binder.arguments(self.name, self.args, takes)?)
    }

    /// BINARY if every argument is, and otherwise STRING.
    pub(super) fn text_or_bytes(&self) -> DataType {
        let is_binary =
            !self.args.is_empty() && self.args.iter().all(|arg| arg.data_type == DataType::Binary);
        if is_binary { DataType::Binary } else { STRING }
    }
}
