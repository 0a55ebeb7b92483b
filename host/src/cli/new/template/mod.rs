//! The files of a new crate, other than its copy of the SDK.

use toml::Table;

/// Each file's path and text.
pub type Template = &'static [(&'static str, &'static str)];

pub const RDD: Template = &[
    ("Cargo.toml", include_str!("manifest.toml")),
    (".cargo/config.toml", include_str!("config.toml")),
    (".gitignore", "/target\n"),
    ("src/main.rs", include_str!("main.rs")),
    ("tests/cluster.rs", include_str!("cluster.rs")),
];

/// It has no test on a cluster, for which cargo would build DataFusion for the host too.
pub const SQL: Template = &[
    ("Cargo.toml", include_str!("sql/manifest.toml")),
    (".cargo/config.toml", include_str!("sql/config.toml")),
    (".gitignore", "/target\n"),
    ("src/main.rs", include_str!("sql/main.rs")),
];

/// Fills in a file for the crate `name`, which calls nmhost as `command`.
pub fn fill(text: &str, name: &str, command: &str) -> String {
    let command = toml::Value::String(command.into()).to_string();
    text.replace("{name}", name).replace("{packages}", &sql_packages()).replace("{nmhost}", &command)
}

/// Whether a crate of this name would be mistaken for a dependency in the profiles of [`SQL`].
pub fn is_sql_package(name: &str) -> bool {
    sql_overrides().contains_key(name)
}

fn sql_packages() -> String {
    sql_overrides().iter().map(|(package, settings)| format!("{package} = {settings}\n")).collect()
}

/// A job builds each dependency as the driver of `nmhost sql` does.
fn sql_overrides() -> Table {
    let workspace: Table = include_str!("../../../../../Cargo.toml").parse().expect("cargo has read it");
    workspace["profile"]["guest-sql"]["package"].as_table().expect("cargo has read it").clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sql_job_builds_datafusion_as_the_built_in_driver_does() {
        let [manifest, config] =
            [0, 1].map(|file| fill(SQL[file].1, "my-job", "nmhost").parse::<Table>().unwrap());
        for profile in ["dev", "release"] {
            let packages = &manifest["profile"][profile]["package"];
            assert_eq!(packages["arrow-ord"]["opt-level"].as_integer(), Some(3));
            assert_eq!(packages["nmhost-sql"]["overflow-checks"].as_bool(), Some(true));
        }
        assert_eq!(manifest["profile"]["release"]["package"]["my-job"]["opt-level"].as_integer(), Some(3));
        assert_eq!(config["target"]["wasm32-wasip1"]["runner"][0].as_str(), Some("nmhost"));
    }
}
