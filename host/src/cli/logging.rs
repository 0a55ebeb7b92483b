//! What a command logs on stderr, and in which form.

use std::fmt;
use std::sync::OnceLock;
use std::time::SystemTime;

use clap::{Args, ValueEnum};
use serde_json::json;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Registry;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent};

const LEVEL_VARIABLE: &str = "NMHOST_LOG";

/// The logger is the whole process's, and so is this.
static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Args)]
pub struct LogOptions {
    /// How stderr is written: for people, or as one JSON object a line
    #[arg(long, value_name = "FORMAT", env = "NMHOST_LOG_FORMAT", default_value = "text")]
    log_format: Format,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = LEVEL_VARIABLE, default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Only daemons have options.
pub fn start(options: Option<&LogOptions>) {
    let of_client = || std::env::var(LEVEL_VARIABLE).ok()?.parse().ok();
    let level = options.map(|options| options.log_level).or_else(of_client).unwrap_or(LevelFilter::WARN);
    let logger = tracing_subscriber::fmt().with_max_level(level).log_internal_errors(false);
    let logger = logger.with_writer(std::io::stderr);
    match FORMAT.get_or_init(|| options.map_or(Format::Text, |options| options.log_format)) {
        Format::Text => logger.with_target(false).init(),
        Format::Json => logger.event_format(JsonLine).init(),
    }
}

struct JsonLine;

impl FormatEvent<Registry, DefaultFields> for JsonLine {
    fn format_event(
        &self,
        _: &FmtContext<Registry, DefaultFields>,
        mut writer: Writer,
        event: &tracing::Event,
    ) -> fmt::Result {
        let mut line = json!({
            "timestamp": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            "level": event.metadata().level().as_str(),
            "target": event.metadata().target(),
        });
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            line[field.name()] = json!(format!("{value:?}"))
        });
        writeln!(writer, "{line}")
    }
}

/// Whether everything on stderr must go through the logger.
pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}
