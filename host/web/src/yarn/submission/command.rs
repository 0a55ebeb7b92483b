//! Reads a submission's `command` with the command line's own parser.
//!
//! Only the client's [`RunOptions`] are parsed, and none of those names a file of the machine.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::Parser;
use clap::error::{ContextKind, ErrorKind};
use nmhost_client::BuiltinModules;
use nmhost_client::request::{
    ExampleOptions, PlanInputs, RESERVED_ID, RunOptions, ShellOptions, SubmissionPlan, SubmitOptions,
    SubmitterEnvironment,
};
use nmhost_protocol::ApplicationId;
use nmhost_rpc::messages::is_file_name;

use super::context::{Context, Entry, ResourceType};

const MAX_FILES: usize = 1000;

/// A parsed submission over HTTP, and the files that it needs.
pub struct Command {
    /// The files to fetch, by their names in the container.
    pub files: BTreeMap<String, RemoteFile>,
    verb: Verb,
}

pub struct RemoteFile {
    /// An S3 URL or an absolute path.
    pub place: String,
    pub role: FileRole,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileRole {
    Module,
    File,
    Archive,
}

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
enum Verb {
    Submit(CommandLine<SubmitOptions>),
    Example(CommandLine<ExampleOptions>),
    Shell(CommandLine<ShellOptions>),
}

#[derive(clap::Args)]
struct CommandLine<T: clap::Args> {
    #[command(flatten)]
    options: T,
    /// The module or the example, and its arguments.
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Command {
    pub fn parse(context: &Context) -> Result<Self> {
        ensure!(
            !context.unmanaged,
            "an ApplicationMaster always runs in the cluster; leave out unmanaged-AM"
        );
        let words = shlex::split(&context.am_container_spec.commands.command);
        let mut words = words.context("the command has an unclosed quote")?.into_iter().peekable();
        words.next_if(|word| word == "nmhost");
        let verb = words.next_if(|word| ["submit", "example", "shell"].contains(&word.as_str()));
        // The command's own options come last, and so win over the fields.
        let start = [verb.unwrap_or("submit".into()), "--detach".into()];
        let verb = Verb::try_parse_from(start.into_iter().chain(options_of_fields(context)).chain(words));
        let mut this = Self { files: BTreeMap::new(), verb: verb.map_err(explain)? };
        ensure!(this.options().0.key.is_none(), "--key cannot be used over HTTP; send an application-id");
        this.add_resources(context)?;
        Ok(this)
    }

    /// Returns the application's variables, which hold the credentials for files on S3.
    pub fn variables(&self, machine: &dyn SubmitterEnvironment) -> Result<Vec<(String, String)>> {
        self.options().0.environment(machine)
    }

    /// Plans the submission. It blocks, since it reads the files.
    pub fn plan(
        &self,
        id: ApplicationId,
        machine: &dyn SubmitterEnvironment,
        builtins: &'static BuiltinModules,
    ) -> Result<SubmissionPlan> {
        let settings = vec![(RESERVED_ID, Some(id.to_string()))];
        let inputs = PlanInputs { machine, builtins, command: self.options().1, settings };
        match &self.verb {
            Verb::Submit(line) => line.options.plan(&inputs),
            Verb::Example(line) => line.options.plan(&inputs),
            Verb::Shell(line) => line.options.plan(&inputs),
        }
    }

    fn options(&self) -> (&RunOptions, &[OsString]) {
        match &self.verb {
            Verb::Submit(line) => (&line.options.run, &line.command),
            Verb::Example(line) => (&line.options.run, &line.command),
            Verb::Shell(line) => (&line.options.run, &line.command),
        }
    }

    fn add_resources(&mut self, context: &Context) -> Result<()> {
        let first = self
            .options()
            .1
            .first()
            .context("the command names no module; write it as for `nmhost submit`")?;
        let module = (!matches!(self.verb, Verb::Example(_))).then(|| first.to_string_lossy().into_owned());
        for Entry { key, value } in &context.am_container_spec.local_resources.entry {
            let role = match value.kind {
                _ if Some(key) == module.as_ref() => FileRole::Module,
                ResourceType::File => FileRole::File,
                ResourceType::Archive => FileRole::Archive,
            };
            self.add_file(key, &value.resource, role)?;
        }
        // A module that is not a resource is named by its URL.
        if let Some(url) = module.filter(|module| !self.files.contains_key(module)) {
            self.add_file(url.rsplit('/').next().unwrap_or_default(), &url, FileRole::Module)?;
        }
        Ok(())
    }

    fn add_file(&mut self, name: &str, url: &str, role: FileRole) -> Result<()> {
        let place = url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(url);
        ensure!(
            ["/", "s3://", "s3a://"].iter().any(|start| place.starts_with(start)),
            "{url:?} is neither an s3:// URL nor an absolute path beneath the nodes' --export"
        );
        ensure!(is_file_name(name), "{name:?} cannot be a resource's key; use a plain file name");
        let file = RemoteFile { place: place.into(), role };
        ensure!(self.files.insert(name.into(), file).is_none(), "two resources are called {name:?}");
        ensure!(self.files.len() <= MAX_FILES, "a submission may have {MAX_FILES} resources");
        Ok(())
    }
}

/// Translates the fields of YARN's submission context into command-line options.
fn options_of_fields(context: &Context) -> Vec<String> {
    let setting = |key: &str, value: Option<String>| value.map(|value| format!("{key}={value}"));
    let attempts = context.max_app_attempts.map(|count| count.max(1).to_string());
    let fields = [
        ("name", context.application_name.clone()),
        ("queue", context.queue.clone()),
        ("node-label", context.app_node_label_expression.clone()),
        ("priority", context.priority.map(|priority| priority.to_string())),
        ("tags", context.application_tags.as_ref().map(|tags| tags.tag.join(","))),
        ("conf", setting("spark.yarn.applicationType", context.application_type.clone())),
        ("conf", setting("spark.yarn.maxAppAttempts", attempts)),
    ];
    let variables = context.am_container_spec.environment.entry.iter();
    let variables = variables.map(|Entry { key, value }| ("env", Some(format!("{key}={value}"))));
    let option = |(name, value): (&str, Option<String>)| {
        Some(format!("--{name}={}", value.filter(|it| !it.is_empty())?))
    };
    fields.into_iter().chain(variables).filter_map(option).collect()
}

fn explain(error: clap::Error) -> anyhow::Error {
    let unknown = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
    match unknown.map(ToString::to_string).as_deref() {
        Some(option @ ("--files" | "--archives")) => {
            anyhow!("{option} cannot be used here; list them under local-resources")
        }
        Some(option) => anyhow!("{option} cannot be used over HTTP"),
        None => anyhow!("{}", error.to_string().lines().next().unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use nmhost_client::Package;
    use serde_json::json;

    use super::super::fetched::FetchedFiles;
    use super::*;

    /// The smallest module that exports `_start`.
    const MODULE: &[u8] = b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x05\x03\x01\0\x01\
        \x07\x13\x02\x06_start\0\0\x06memory\x02\0\x0a\x04\x01\x02\0\x0b";
    const BUILTIN: nmhost_client::BuiltinModule =
        nmhost_client::BuiltinModule { name: "shell.wasm", bytes: MODULE, hash: [0; 32] };
    static BUILTINS: BuiltinModules =
        BuiltinModules { examples: BUILTIN, parquet_examples: BUILTIN, shell_master: BUILTIN };

    fn package(command: &str, key: &str) -> Result<Package> {
        let resources = json!({ "entry": [{ "key": key, "value": { "resource": "s3://b/k" } }] });
        let launch = json!({ "commands": { "command": command }, "local-resources": resources });
        let context = json!({ "queue": "q", "application-name": "field", "am-container-spec": launch });
        let (command, dir) = (Command::parse(&serde_json::from_value(context)?)?, tempfile::tempdir()?);
        command.files.keys().try_for_each(|name| std::fs::write(dir.path().join(name), MODULE))?;
        let machine = FetchedFiles { dir: dir.path().into(), files: &command.files };
        Ok(command.plan(ApplicationId { cluster: 1, number: 2 }, &machine, &BUILTINS)?.package(None)?.0)
    }

    #[test]
    fn the_command_wins_over_the_fields_and_what_follows_the_module_is_the_programs() {
        let command = "nmhost submit --name='--files x' --detach --conf spark.limit.files=9 file:///a/job.wasm --files y";
        let spec = package(command, "z").unwrap().spec;
        assert_eq!((&*spec.submission.name, &*spec.submission.queue), ("--files x", "q"));
        assert_eq!((spec.submission.id.map(|id| id.number), spec.attached), (Some(2), false));
        assert_eq!(spec.args, ["--files", "y"]);
        assert_eq!(Vec::from_iter(spec.resources.iter().map(|file| &file.name)), ["z", "job.wasm"]);
    }

    #[test]
    fn nothing_in_a_command_reads_the_resource_managers_machine() {
        for (options, cause) in [
            ("--files /a", "local-resources"),
            ("--archives=/a", "local-resources"),
            ("--properties-file /a", "over HTTP"),
            ("--load-spark-defaults", "over HTTP"),
            ("--cluster /a", "over HTTP"),
            ("--profile /a", "over HTTP"),
            ("--env PATH", "PATH=VALUE"),
            ("--dir .", "absolute"),
            ("--conf spark.files=/a", "local-resources"),
            ("-c ' spark.yarn.dist.archives =/a'", "local-resources"),
            ("-cspark.files=/a", "local-resources"),
        ] {
            let refusal = package(&format!("{options} /job.wasm"), "z").err().expect(options).to_string();
            assert!(refusal.contains(cause), "{options}: {refusal}");
        }
        for (module, key) in [("../job.wasm", "z"), ("/job.wasm", "../z"), ("/a/..", "z")] {
            assert!(package(module, key).is_err(), "{module} {key}");
        }
    }
}
