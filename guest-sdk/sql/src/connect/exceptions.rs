//! Which of PySpark's exceptions an error becomes.

use nmhost_protocol::connect::Failure;

use crate::error::{Error, excerpt};

const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// Java's classes, each with the starts of its errors' classes. Any other error is an `AnalysisException`.
const EXCEPTIONS: [(&str, &[&str]); 10] = [
    (
        "org.apache.spark.sql.catalyst.parser.ParseException",
        &["PARSE_SYNTAX", "INVALID_SQL_SYNTAX", "INVALID_TYPED_LITERAL"],
    ),
    (
        "java.lang.ArithmeticException",
        &[
            "DIVIDE_BY",
            "REMAINDER_BY",
            "ARITHMETIC_",
            "CAST_OVERFLOW",
            "NUMERIC_VALUE",
            "INTERVAL_",
            "DATETIME_OVERFLOW",
        ],
    ),
    ("java.lang.NumberFormatException", &["CAST_INVALID_INPUT"]),
    ("java.lang.ArrayIndexOutOfBoundsException", &["INVALID_ARRAY_INDEX"]),
    (
        "java.time.DateTimeException",
        &["CANNOT_PARSE_TIMESTAMP", "DATETIME_", "INVALID_TIMEZONE", "INVALID_FRACTION"],
    ),
    (
        "java.lang.IllegalArgumentException",
        &["INVALID_CONF_VALUE", "INVALID_OPTIONS", "CONVERSION_INVALID", "CANNOT_DECODE"],
    ),
    ("java.lang.UnsupportedOperationException", &["UNSUPPORTED_FEATURE"]),
    ("org.apache.spark.SparkNoSuchElementException", &["SQL_CONF_NOT_FOUND"]),
    (
        "org.apache.spark.SparkRuntimeException",
        &[
            "USER_RAISED",
            "SCALAR_SUBQUERY",
            "DUPLICATED_MAP_KEY",
            "NULL_MAP_KEY",
            "INVALID_INDEX",
            "INVALID_PARAMETER_VALUE",
        ],
    ),
    (
        "org.apache.spark.SparkException",
        &[
            "JOB_FAILED",
            "OPERATION_CANCELED",
            "FAILED_",
            "MALFORMED_",
            "OUT_OF_MEMORY",
            "EXECUTION_",
            "INTERNAL_",
            "CONNECT_",
        ],
    ),
];

pub fn failure(error: Error) -> Failure {
    let class = if error.class() == "CANCELLED" { "OPERATION_CANCELED" } else { error.class() };
    let is_of_time = class == "CAST_INVALID_INPUT"
        && ["to DATE", "to TIMESTAMP"].iter().any(|it| error.message().contains(it));
    let like = if is_of_time { "DATETIME_" } else { class };
    let exception = EXCEPTIONS.iter().find(|(_, starts)| starts.iter().any(|start| like.starts_with(start)));
    let place = error.place().map(|(line, column, _)| format!("; line {line} pos {}", column - 1));
    Failure {
        exception: exception.map_or("org.apache.spark.sql.AnalysisException", |it| it.0).into(),
        message: format!(
            "[{class}] {}{}",
            excerpt(error.message(), MAX_MESSAGE_BYTES),
            place.unwrap_or_default()
        ),
        class: class.into(),
    }
}
