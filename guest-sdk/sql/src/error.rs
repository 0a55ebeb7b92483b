//! Why a statement failed, with Spark's class for the error and its place in the text.

use std::fmt;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::tokenizer::Span;

/// Why a statement failed. It reads `[CLASS] message`, with the classes of Spark's errors.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    class: String,
    message: String,
    span: Option<Span>,
}

/// What statements and actions return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes an error of a class, with a formatted message.
macro_rules! error {
    ($class:literal, $($message:tt)*) => { $crate::Error::new($class, format!($($message)*)) };
}

/// Returns an error of a class.
macro_rules! bail {
    ($($error:tt)*) => { return Err($crate::error::error!($($error)*)) };
}

/// Refuses something that Spark can do. The text is its name, and may be followed by `;` and what to use instead.
macro_rules! refuse {
    ($($what:tt)*) => { return Err($crate::Error::unsupported(&format!($($what)*))) };
}

pub(crate) use {bail, error, refuse};

/// The SDK's advice names its own methods. These are the options that do the same here.
const ADVICE: [(&str, &str); 16] = [
    (
        "Input::from(path).encoding(\"windows-1252\"), or replace such bytes with .lossy(&count)",
        "WITH (encoding = 'windows-1252') after the path, or a view's OPTIONS (encoding 'windows-1252')",
    ),
    (
        "Input::from(path).encoding(\"utf-16\")",
        "WITH (encoding = 'utf-16') after the path, or a view's OPTIONS (encoding 'utf-16')",
    ),
    ("Input::from(path).encoding(name)", "the option encoding"),
    ("Input::from(path).separator(mark)", "WITH (sep = ';') after the path"),
    ("Input::from(path).escape('\\\\')", "OPTIONS (escape '\\\\')"),
    ("Input::from(path).quote(None)", "OPTIONS (quote '')"),
    ("Input::from(path).quote('\"')", "OPTIONS (quote '\"')"),
    (".quote('\"')", "OPTIONS (quote '\"')"),
    (".quote(None)", "OPTIONS (quote '')"),
    ("raise Input::from(path).max_record_size(bytes)", "read it with the SDK"),
    (
        "use Input::from(path).skip_bad_records(&count)",
        "make a view USING csv OPTIONS (header true, mode 'DROPMALFORMED')",
    ),
    (
        "Operators spill by themselves, but each record, and whatever a closure gathers, must fit in its task's memory. Iterate over a Group in place of collecting it.",
        "Aggregates, sorts and joins spill, but one group's list of values, and a window's frame, must fit in a task's memory.",
    ),
    ("read it with parquet_file", "read it as parquet.`path`"),
    (
        "choose another output, or checkpoint the RDD first",
        "write to another path or table first, and copy that back",
    ),
    ("save with overwrite_table", "use INSERT OVERWRITE"),
    ("; add that field", "; add that column"),
];

impl Error {
    pub(crate) fn new(class: &str, message: impl Into<String>) -> Self {
        Self(Box::new(Details { class: class.into(), message: message.into(), span: None }))
    }

    pub(crate) fn unsupported(what: &str) -> Self {
        match what.split_once("; ") {
            Some((what, remedy)) => error!("UNSUPPORTED_FEATURE", "{what} is not supported; {remedy}"),
            None => error!("UNSUPPORTED_FEATURE", "{what} is not supported"),
        }
    }

    /// The error of a function's closure, which may be one of ours.
    pub(crate) fn of_function(text: &str) -> Self {
        Self::within(text).unwrap_or_else(|| Self::new("FAILED_EXECUTE_UDF", text))
    }

    /// Gives the error a place, unless it has a more exact one.
    pub(crate) fn at(mut self, span: Span) -> Self {
        self.0.span = self.0.span.or((span != Span::empty()).then_some(span));
        self
    }

    pub(crate) fn without_place(mut self) -> Self {
        self.0.span = None;
        self
    }

    /// Such as `DIVIDE_BY_ZERO`, or `UNSUPPORTED_FEATURE` for what Spark can do and this cannot.
    pub fn class(&self) -> &str {
        &self.0.class
    }

    /// The message without its class.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The line and the column in the statement, both from 1, and how many characters are at fault.
    pub(crate) fn place(&self) -> Option<(u64, u64, u64)> {
        let Span { start, end } = self.0.span?;
        let width = if end.line == start.line { end.column.saturating_sub(start.column) } else { 1 };
        Some((start.line, start.column, width.max(1)))
    }

    /// Finds an error of ours in the text that a task, or DataFusion, has wrapped around it.
    pub(crate) fn within(text: &str) -> Option<Self> {
        text.match_indices('[').find_map(|(start, _)| {
            let (class, message) = text[start + 1..].split_once("] ")?;
            let is_class =
                class.len() > 5 && class.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'_' | b'.'));
            is_class.then(|| Self::new(class, message))
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}] {}", self.0.class, self.0.message)
    }
}

/// The same as `Display`, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let root = error.find_root();
        let text = root.message();
        if let Some(own) = Self::within(&text) {
            return own;
        }
        let text = text.split("\nThis issue was likely caused").next().unwrap_or_default();
        match root {
            _ if text.starts_with("Physical plan does not support logical expression")
                && text.to_lowercase().contains("subquery") =>
            {
                Self::unsupported("a subquery of this form or in this place; write it as a join")
            }
            DataFusionError::NotImplemented(_) | DataFusionError::Plan(_) => {
                error!("UNSUPPORTED_FEATURE", "this form of query is not supported: {}", excerpt(text, 400))
            }
            DataFusionError::ResourcesExhausted(_) => error!(
                "OUT_OF_MEMORY",
                "a task's rows do not fit in its memory, and cannot be spilled; raise --executor-memory. {}",
                excerpt(text, 400)
            ),
            DataFusionError::Internal(_) | DataFusionError::SchemaError(..) => {
                Self::new("INTERNAL_ERROR", text)
            }
            _ => Self::new("EXECUTION_ERROR", text),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<nmhost_sdk::Error> for Error {
    fn from(error: nmhost_sdk::Error) -> Self {
        let text = error.to_string();
        Self::within(&text).unwrap_or_else(|| {
            // A stage's name means nothing to someone who has not asked for the plan.
            let mut cause = &*text;
            while ["query ", "end of query ", "task "].iter().any(|start| cause.starts_with(start))
                && let Some((_, rest)) = cause.split_once(" failed: ")
            {
                cause = rest;
            }
            let class = if cause == "it was cancelled" { "CANCELLED" } else { "JOB_FAILED" };
            Self::new(class, ADVICE.iter().fold(cause.to_owned(), |text, (sdk, sql)| text.replace(sdk, sql)))
        })
    }
}

/// The start of a text that may be too long for a message.
pub(crate) fn excerpt(text: &str, max_bytes: usize) -> String {
    match text.floor_char_boundary(max_bytes) {
        end if end < text.len() => format!("{}...", &text[..end]),
        _ => text.into(),
    }
}

/// Ends a message about an unknown name with the known one that is nearest, if any is near.
pub(crate) fn suggestion<'n>(name: &str, known: impl IntoIterator<Item = &'n str>) -> Option<String> {
    let name = excerpt(name, 200).to_lowercase();
    let distance = |known: &str| strsim::osa_distance(&name, &excerpt(known, 200).to_lowercase());
    let (distance, nearest) = known.into_iter().map(|known| (distance(known), known)).min()?;
    (distance <= name.len().div_ceil(3)).then(|| format!("; did you mean `{nearest}`?"))
}
