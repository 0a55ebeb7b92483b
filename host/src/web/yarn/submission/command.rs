//! From a submission to the arguments of `nmhost submit`.
//!
//! That command runs on the ResourceManager's machine, so it gets only the options that are listed here,
//! none of which reads a file or a variable there.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use nmhost_protocol::ApplicationId;

use super::context::{Context, Entry, ResourceType};
use crate::client::{ARCHIVE_SETTINGS, FILE_SETTINGS};
use crate::messages::is_file_name;

const FLAGS: [&str; 3] = ["supervise", "framework", "detach"];
const OPTIONS: &str = "master deploy-mode class name queue num-executors executor-cores executor-memory \
    total-executor-cores driver-cores driver-memory visibility conf priority tags node-label hosts racks dir \
    dir-rw env timeout num-containers container-memory container-cores container-timeout retries";
const MAX_FILES: usize = 1000;

#[derive(Debug)]
pub struct Command {
    /// Where each is, by its name in the container: an S3 URL or an absolute path.
    pub files: BTreeMap<String, String>,
    pub env: Vec<(String, String)>,
    verb: String,
    options: Vec<String>,
    /// The module or the example, and its arguments.
    program: Vec<String>,
}

impl Command {
    pub fn of(context: &Context) -> Result<Self> {
        ensure!(
            !context.unmanaged,
            "an ApplicationMaster always runs in the cluster; leave out unmanaged-AM"
        );
        let launch = &context.am_container_spec;
        let words = shlex::split(&launch.commands.command).context("the command has an unclosed quote")?;
        let mut words = words.into_iter().peekable();
        words.next_if(|word| word == "nmhost");
        let verb = words.next_if(|word| ["submit", "example", "shell"].contains(&word.as_str()));
        let mut this = Self {
            files: BTreeMap::new(),
            env: Vec::new(),
            verb: verb.unwrap_or("submit".into()),
            options: Vec::new(),
            program: Vec::new(),
        };
        this.take_fields(context)?;
        while let Some(word) = words.next_if(|word| word.starts_with('-')).filter(|word| word != "--") {
            let word = if word == "-c" { "conf" } else { word.trim_start_matches('-') };
            match word.split_once('=') {
                Some((name, value)) => this.set(name, value)?,
                None if FLAGS.contains(&word) => {
                    this.options.extend((word != "detach").then(|| format!("--{word}")))
                }
                None => this.set(word, &words.next().unwrap_or_default())?,
            }
        }
        this.program = words.collect();
        this.take_resources(context)?;
        Ok(this)
    }

    pub fn arguments(&self, id: ApplicationId) -> Vec<String> {
        let last = [format!("--conf=spark.yarn.app.id={id}"), "--detach".into(), "--".into()];
        [std::slice::from_ref(&self.verb), &self.options, &last, &self.program].concat()
    }

    fn take_fields(&mut self, context: &Context) -> Result<()> {
        let setting = |key: &str, value: Option<String>| value.map(|value| format!("{key}={value}"));
        let fields = [
            ("name", context.application_name.clone()),
            ("queue", context.queue.clone()),
            ("node-label", context.app_node_label_expression.clone()),
            ("priority", context.priority.map(|priority| priority.to_string())),
            ("tags", context.application_tags.as_ref().map(|tags| tags.tag.join(","))),
            ("conf", setting("spark.yarn.applicationType", context.application_type.clone())),
            (
                "conf",
                setting(
                    "spark.yarn.maxAppAttempts",
                    context.max_app_attempts.map(|it| it.max(1).to_string()),
                ),
            ),
        ];
        let variables = context.am_container_spec.environment.entry.iter();
        let variables = variables.map(|Entry { key, value }| ("env", Some(format!("{key}={value}"))));
        for (name, value) in fields.into_iter().chain(variables) {
            value.filter(|value| !value.is_empty()).map(|value| self.set(name, &value)).transpose()?;
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let key = value.split('=').next().unwrap_or_default().trim();
        match name {
            "files" | "archives" => bail!("--{name} cannot be used here; list them under local-resources"),
            "conf" if FILE_SETTINGS.contains(&key) || ARCHIVE_SETTINGS.contains(&key) => {
                bail!("{key} cannot be used here; list them under local-resources")
            }
            "env" => {
                let (key, value) =
                    value.split_once('=').with_context(|| format!("write --env {key}=VALUE"))?;
                self.env.push((key.into(), value.into()));
            }
            "dir" | "dir-rw" => {
                ensure!(value.starts_with('/'), "--{name} needs an absolute path, not {value:?}")
            }
            _ => ensure!(OPTIONS.split(' ').any(|known| known == name), "--{name} cannot be used over HTTP"),
        }
        self.options.push(format!("--{name}={value}"));
        Ok(())
    }

    fn take_resources(&mut self, context: &Context) -> Result<()> {
        let first =
            self.program.first().context("the command names no module; write it as for `nmhost submit`")?;
        let module = (self.verb != "example").then(|| first.clone());
        for Entry { key, value } in &context.am_container_spec.local_resources.entry {
            self.add_file(key, &value.resource)?;
            if Some(key) != module.as_ref() {
                let option = if value.kind == ResourceType::Archive { "archives" } else { "files" };
                self.options.push(format!("--{option}={key}"));
            }
        }
        // A module that is not a resource is named by its place.
        if let Some(place) = module.filter(|module| !self.files.contains_key(module)) {
            let name = place.rsplit('/').next().unwrap_or_default();
            self.add_file(name, &place)?;
            self.program[0] = name.into();
        }
        Ok(())
    }

    fn add_file(&mut self, name: &str, url: &str) -> Result<()> {
        let place = url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(url);
        ensure!(
            ["/", "s3://", "s3a://"].iter().any(|start| place.starts_with(start)),
            "{url:?} is neither an s3:// URL nor an absolute path beneath the nodes' --export"
        );
        // These would make a list, or a new name, of it in `--files`.
        ensure!(
            is_file_name(name) && !name.contains([',', '#']),
            "{name:?} cannot be a resource's key; use a plain file name, without , and #"
        );
        ensure!(self.files.insert(name.into(), place.into()).is_none(), "two resources are called {name:?}");
        ensure!(self.files.len() <= MAX_FILES, "a submission may have {MAX_FILES} resources");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(command: &str, key: &str) -> Result<Command> {
        let resources =
            json!({ "entry": [{ "key": key, "value": { "resource": "s3://b/k", "type": "ARCHIVE" } }] });
        let launch = json!({ "commands": { "command": command }, "local-resources": resources });
        Command::of(&serde_json::from_value(json!({ "queue": "q", "am-container-spec": launch }))?)
    }

    #[test]
    fn a_command_is_written_again_with_each_value_bound_to_its_option() {
        let command =
            read("nmhost submit --name '--files x' --supervise file:///a/job.wasm --files y", "z").unwrap();
        let options = ["submit", "--queue=q", "--name=--files x", "--supervise", "--archives=z"];
        let rest =
            ["--conf=spark.yarn.app.id=application_1_0002", "--detach", "--", "job.wasm", "--files", "y"];
        assert_eq!(
            command.arguments(ApplicationId { cluster: 1, number: 2 }),
            [&options[..], &rest].concat()
        );
        assert_eq!(Vec::from_iter(command.files.values()), ["/a/job.wasm", "s3://b/k"]);
    }

    #[test]
    fn a_setting_that_only_sounds_like_a_list_of_files_is_taken() {
        let command = read("--conf spark.limit.files=9 -- /job.wasm", "z").unwrap();
        assert_eq!((&*command.options[1], &*command.program[0]), ("--conf=spark.limit.files=9", "job.wasm"));
    }

    #[test]
    fn nothing_in_a_command_reads_the_resource_managers_machine() {
        for options in [
            "--files /a",
            "--archives=/a",
            "--properties-file /a",
            "--cluster /a",
            "--profile /a",
            "--env HOME",
            "--conf spark.files=/a",
            "-c ' spark.yarn.dist.archives =/a'",
            "-cspark.files=/a",
        ] {
            assert!(read(&format!("{options} /job.wasm"), "z").is_err(), "{options}");
        }
        for (module, key) in
            [("../job.wasm", "z"), ("/job.wasm", "../z"), ("/job.wasm", "a,b"), ("/a/..", "z")]
        {
            assert!(read(module, key).is_err(), "{module} {key}");
        }
    }
}
