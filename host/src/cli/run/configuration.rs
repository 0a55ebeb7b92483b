//! Gathers the settings in spark-submit's order: variables, a properties file, `--conf`, and options of
//! their own, each winning over those before.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use nmhost_protocol::settings::{self, Settings};

use super::options::text;
use super::{keys, properties};

const VARIABLES: [(&str, &str); 6] = [
    ("MASTER", settings::MASTER),
    ("DEPLOY_MODE", settings::DEPLOY_MODE),
    ("SPARK_YARN_APP_NAME", settings::APP_NAME),
    ("SPARK_EXECUTOR_CORES", settings::EXECUTOR_CORES),
    ("SPARK_EXECUTOR_MEMORY", settings::EXECUTOR_MEMORY),
    ("SPARK_DRIVER_MEMORY", settings::DRIVER_MEMORY),
];

#[derive(Args)]
pub struct Sources {
    /// A setting
    #[arg(long, short, value_name = "KEY=VALUE")]
    conf: Vec<OsString>,
    /// A file of settings [default: spark-defaults.conf in $SPARK_CONF_DIR, else in $SPARK_HOME/conf]
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// Read spark-defaults.conf too, beneath --properties-file
    #[arg(long)]
    load_spark_defaults: bool,
    #[command(flatten)]
    jvm: JvmOptions,
}

/// Taken, so that a script for spark-submit works as it is.
macro_rules! jvm_options {
    ($($name:ident),*) => {
        #[derive(Args)]
        struct JvmOptions {
            $(#[arg(long, hide = true, allow_hyphen_values = true)] $name: Option<OsString>,)*
        }

        impl JvmOptions {
            fn given(&self) -> impl Iterator<Item = String> {
                let all = [$((stringify!($name), self.$name.is_some())),*];
                all.into_iter().filter(|(_, given)| *given).map(|(name, _)| format!("--{}", name.replace('_', "-")))
            }
        }
    };
}

jvm_options!(
    jars,
    packages,
    exclude_packages,
    repositories,
    py_files,
    driver_java_options,
    driver_library_path,
    driver_class_path,
    principal,
    keytab,
    proxy_user
);

#[derive(Default)]
pub struct Configuration {
    pub settings: Settings,
    pub warnings: Vec<String>,
}

impl Sources {
    pub fn gather<'a>(
        &self,
        options: impl IntoIterator<Item = (&'a str, Option<String>)>,
    ) -> Result<Configuration> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let mut settings = Settings::default();
        for (name, key) in VARIABLES {
            // These two are common words, and may have been set for something else.
            let is_sparks = |value: &String| match name {
                "MASTER" => ["local", "yarn", "spark://"].iter().any(|start| value.starts_with(start)),
                "DEPLOY_MODE" => value == "client" || value == "cluster",
                _ => true,
            };
            variable(name)
                .and_then(|value| value.into_string().ok())
                .filter(is_sparks)
                .inspect(|value| settings.set(key, value));
        }
        let folder = variable("SPARK_CONF_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(PathBuf::from(variable("SPARK_HOME")?).join("conf")));
        let defaults = folder.map(|folder| folder.join("spark-defaults.conf"));
        let defaults = defaults
            .filter(|file| file.is_file() && (self.properties_file.is_none() || self.load_spark_defaults));
        for file in defaults.iter().chain(&self.properties_file) {
            settings.0.extend(properties::read(file)?);
        }
        for pair in &self.conf {
            let pair = text(pair, "a --conf")?;
            let halves = pair.split_once('=').filter(|(key, _)| !key.trim().is_empty());
            let (key, value) =
                halves.with_context(|| format!("--conf {pair} must be written as KEY=VALUE"))?;
            settings.set(key.trim(), value);
        }
        settings.0.extend(options.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));

        let (ignored, mut warnings) = keys::check(&settings)?;
        let ignored = Vec::from_iter(self.jvm.given().chain(ignored));
        if !ignored.is_empty() {
            let ignored = ignored.join(", ");
            warnings.push(format!("warning: these are for the JVM, or for parts of Spark that nmhost lacks, and have no effect: {ignored}"));
        }
        Ok(Configuration { settings, warnings })
    }
}
