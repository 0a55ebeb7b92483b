//! `nmhost submit`, `nmhost example` and `nmhost shell`, and the following of an application, which `nmhost sql` shares.

mod profile;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueHint};
use nmhost_client::request::{
    ExampleOptions, NETWORK_TIMEOUT, Placement, PlanInputs, RunOptions, ShellOptions, SubmissionPlan,
    SubmitOptions, local_cores,
};
use nmhost_client::{
    Client, Console, FetchOptions, FileOptions, LocalCluster, LocalEnvironment, Package, SweepOptions,
    counted,
};
use nmhost_node_manager::guest::{CompileLimits, start_runtime, user_compile_cache};
use nmhost_protocol::{ApplicationId, Cause, Exit, settings};
use nmhost_runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::applications;
use super::connection::ClusterOption;
use super::listing::span;
use super::outcome::{CommandFailed, bad_options, is_cut_short, of_application, say};
use super::signals::{CtrlC, interruption_unless_caught};
use super::sql::Input;
use crate::builtins::{self, BUILTINS};

pub const EXAMPLES_HELP: &str = "\
The examples:
  pi [PARTITIONS]            estimates pi
  wordcount INPUT [OUTPUT]   counts words
  sort INPUT OUTPUT          sorts lines
  sessions LOGS USERS OUTPUT cuts web logs into sessions, joined with a CSV table, as Parquet
  etl RAW TABLE DAY          writes one day's partition of a Parquet table
  pagerank INPUT             ranks the pages of an edge list
  kmeans INPUT               clusters points
  tasks N, jobs N            runs N empty tasks; N jobs of two empty tasks
  repl INPUT                 answers queries from stdin

Example:
  nmhost example --dir docs wordcount 'docs/*.md'";

/// The options that only the command line has, since they name files of its machine.
#[derive(Args)]
pub struct LocalOptions {
    #[command(flatten)]
    cluster: ClusterOption,
    #[command(flatten)]
    files: FileOptions,
    #[command(flatten)]
    fetch: FetchOptions,
    /// Sample the tasks, and write a flame graph: SVG, or folded stacks if FILE ends in .folded or .txt
    #[arg(long, value_name = "FILE", conflicts_with = "detach")]
    profile: Option<PathBuf>,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    options: SubmitOptions,
    #[command(flatten)]
    local: LocalOptions,
    /// On a local master, start on quickly compiled code. Only for your own module: that compiler is less proven
    #[arg(long)]
    quick_compile: bool,
    /// In place of submitting, do as `nmhost app kill`
    #[arg(long, value_name = "ID", conflicts_with_all = ["status", "command"])]
    kill: Option<ApplicationId>,
    /// In place of submitting, do as `nmhost app status`
    #[arg(long, value_name = "ID", conflicts_with = "command")]
    status: Option<ApplicationId>,
    /// The module or the PySpark script, and then its arguments. Python runs on this machine, outside the sandbox
    #[arg(value_name = "JOB.wasm|JOB.py [ARGS]", required_unless_present_any = ["kill", "status"], trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::AnyPath)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub struct Example {
    #[command(flatten)]
    options: ExampleOptions,
    #[command(flatten)]
    local: LocalOptions,
    /// The example, and then its arguments
    #[arg(value_name = "NAME [ARGS]", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub struct Shell {
    #[command(flatten)]
    options: ShellOptions,
    #[command(flatten)]
    local: LocalOptions,
    /// The program, and then its arguments
    #[arg(value_name = "PROGRAM.wasm [ARGS]", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::AnyPath)]
    command: Vec<OsString>,
    #[command(flatten)]
    sweep: SweepOptions,
}

impl Submit {
    pub async fn run(self) -> Result<()> {
        if let Some(id) = self.kill {
            return applications::Command::Kill {
                ids: vec![id],
                tags: Vec::new(),
                user: None,
                cluster: self.local.cluster,
            }
            .run()
            .await;
        }
        if let Some(id) = self.status {
            return applications::Command::Status { id, listing: self.local.cluster.into() }.run().await;
        }
        if Path::new(&self.command[0]).extension().is_some_and(|extension| extension == "py") {
            if self.options.framework {
                return Err(bad_options(anyhow::anyhow!(
                    "a Python script cannot be a --framework; leave that out"
                )));
            }
            return super::connect::submit(&self.options.run, &self.local, &self.command).await;
        }
        let plan = |inputs: &PlanInputs| {
            let mut plan = self.options.plan(inputs)?;
            if self.quick_compile && !matches!(plan.placement, Placement::Local { .. }) {
                return Err(bad_options(anyhow::anyhow!(
                    "--quick-compile is for a local master, since a cluster trusts no module; leave it out"
                )));
            }
            // A profile of quick code would mislead.
            plan.allows_quick_code = self.quick_compile && self.local.profile.is_none();
            Ok(plan)
        };
        run(&self.options.run, &self.local, &self.command, plan).await
    }
}

impl Example {
    pub async fn run(self) -> Result<()> {
        run(&self.options.run, &self.local, &self.command, |inputs| self.options.plan(inputs)).await
    }
}

impl Shell {
    pub async fn run(self) -> Result<()> {
        let (began, options) = (Instant::now(), &self.options.run);
        let mut plan = self.local.plan(&self.command, |inputs| self.options.plan(inputs))?;
        let counts = self.sweep.apply(&mut plan)?;
        if counts.is_none_or(|(to_run, _)| to_run > 0) {
            run_plan(options, &self.local, &self.command, plan, began, None).await?;
        }
        match counts.filter(|_| !options.quiet && !options.detach) {
            None => {}
            Some((0, 0)) => say("the list has no inputs, so nothing ran"),
            Some((ran, 0)) => say(&format!("{} succeeded", counted(ran, "input"))),
            Some((ran, before)) => {
                say(&format!("{} succeeded, and {before} had before", counted(ran, "input")))
            }
        }
        Ok(())
    }
}

/// One command that submits an application and follows it.
struct Run<'a> {
    local: &'a LocalOptions,
    began: Instant,
    /// When `--timeout` expires. After that, the command does not wait for a stalled reader of its output.
    deadline: Option<Instant>,
    console: Arc<Console>,
    interrupt: CancellationToken,
    ctrl_c: CtrlC,
    /// Whether to leave out where the application runs, and that it has succeeded.
    is_quiet: bool,
}

async fn run(
    options: &RunOptions,
    local: &LocalOptions,
    command: &[OsString],
    plan: impl FnOnce(&PlanInputs) -> Result<SubmissionPlan>,
) -> Result<()> {
    let began = Instant::now();
    run_plan(options, local, command, local.plan(command, plan)?, began, None).await
}

impl LocalOptions {
    pub fn plan(
        &self,
        command: &[OsString],
        plan: impl FnOnce(&PlanInputs) -> Result<SubmissionPlan>,
    ) -> Result<SubmissionPlan> {
        let machine =
            LocalEnvironment { options: &self.files, names_a_cluster: self.cluster.named().is_some() };
        let settings = vec![(settings::PROFILER, self.profile.as_ref().map(|_| "true".into()))];
        let mut plan = plan(&PlanInputs { machine: &machine, builtins: &BUILTINS, command, settings })?;
        self.fetch.apply(&mut plan)?;
        self.profile.as_deref().map(profile::check_writable).transpose().map_err(bad_options)?;
        Ok(plan)
    }
}

/// Submits the plan, and follows it to its end. `sql` has the statements of `nmhost sql`.
pub async fn run_plan(
    options: &RunOptions,
    local: &LocalOptions,
    command: &[OsString],
    plan: SubmissionPlan,
    began: Instant,
    sql: Option<Input>,
) -> Result<()> {
    let deadline = options.timeout.and_then(|timeout| began.checked_add(timeout));
    let is_quiet = matches!((plan.placement, &sql), (Placement::Local { .. }, Some(Input::Script(_))));
    let ctrl_c = CtrlC::default();
    let interrupt = interruption_unless_caught(ctrl_c.clone())?;
    let run =
        Run { local, began, deadline, interrupt, ctrl_c, is_quiet, console: Console::new(plan.is_quiet) };
    let ran = run.to_its_end(plan, sql).await;
    let Run { console, interrupt, .. } = run;
    if let Some(option) = ran.is_err().then(|| misplaced_option(command.get(1..)?)).flatten() {
        console.complain(&format!(
            "note: --{option} went to the job, since nmhost's own options must come before it"
        ));
    }
    // After Ctrl-C, a reader that has stopped reading is not waited for.
    let max_wait = async {
        interrupt.cancelled().await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    let is_cut_short = ran.as_ref().is_err_and(is_cut_short);
    let stalled = async {
        match deadline {
            _ if is_cut_short => {}
            Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
            None => std::future::pending().await,
        }
        console.stalled().await;
        console.give_up();
    };
    tokio::select! {
        flushed = console.flush() => ran.and(flushed)?,
        () = max_wait => return ran,
        () = stalled => ran?,
    }
    let unread =
        Exit::new(Cause::TimedOut, "the output is incomplete, since it was not read within --timeout");
    if console.has_given_up() { Err(CommandFailed(unread).into()) } else { Ok(()) }
}

/// Runs the application of a session of Spark Connect, which takes no signals. `interrupt` kills it.
pub async fn run_session(
    local: &LocalOptions,
    plan: SubmissionPlan,
    session: Input,
    interrupt: CancellationToken,
) -> Result<()> {
    let (is_quiet, console) =
        (matches!(plan.placement, Placement::Local { .. }), Console::new(plan.is_quiet));
    let run = Run {
        local,
        began: Instant::now(),
        deadline: None,
        interrupt,
        ctrl_c: CtrlC::default(),
        is_quiet,
        console,
    };
    let ran = run.to_its_end(plan, Some(session)).await;
    run.interrupt.run_until_cancelled(run.console.flush()).await;
    ran
}

/// The first of a job's arguments that is also an option of this command.
fn misplaced_option(args: &[OsString]) -> Option<&str> {
    let ours = Shell::augment_args(clap::Command::new("nmhost"));
    let mut names = args.iter().filter_map(|arg| arg.to_str()?.strip_prefix("--")?.split('=').next());
    names.find(|name| ours.get_arguments().any(|option| option.get_long() == Some(*name)))
}

impl Run<'_> {
    async fn to_its_end(&self, plan: SubmissionPlan, sql: Option<Input>) -> Result<()> {
        match plan.placement {
            Placement::Local { cores } => self.on_local_master(plan, cores, sql).await,
            Placement::Cluster { .. } => self.on_cluster(plan, sql).await,
        }
    }

    async fn on_local_master(&self, plan: SubmissionPlan, cores: u32, sql: Option<Input>) -> Result<()> {
        let (console, runtime) = (&self.console, own_runtime()?);
        if plan.allows_quick_code {
            runtime.allow_quick_code(plan.own_module().hash.0);
        }
        let (mut package, warnings) = plan.package(None).map_err(bad_options)?;
        let cores = local_cores(&package.spec, cores);
        if !self.is_quiet {
            console.say(&format!("running on this machine, with master local[{cores}]"));
        }
        warnings.iter().for_each(|warning| console.say(warning));
        nmhost_storage::Exports::of(&package.spec).map_err(bad_options)?;
        let (cluster, client) = LocalCluster::start(&package.spec, cores, runtime).await?;
        // If this fails, the modules are sent as they are to any cluster.
        let _ = cluster.share_modules(&mut package).await;
        let ran = self.submit_and_follow(&client, &package, Some(&cluster), sql).await;
        cluster.shut_down().await;
        ran
    }

    async fn on_cluster(&self, plan: SubmissionPlan, sql: Option<Input>) -> Result<()> {
        let Self { console, interrupt, .. } = self;
        let client = self.local.cluster.connect().await?;
        console.say(&format!("running on the cluster at {}, in {} mode", client.address, plan.deploy_mode()));
        let run = async {
            let room = unless_interrupted(interrupt, client.ask(&plan.headroom_request())).await?;
            let (package, warnings) = plan.package(Some(room)).map_err(bad_options)?;
            warnings.iter().for_each(|warning| console.say(warning));
            self.submit_and_follow(&client, &package, None, sql).await
        };
        let ran = run.await;
        client.close().await;
        ran
    }

    async fn submit_and_follow(
        &self,
        client: &Client,
        package: &Package,
        local: Option<&LocalCluster>,
        sql: Option<Input>,
    ) -> Result<()> {
        let Self { console, interrupt, began, .. } = self;
        let runtime = || local.map_or_else(own_runtime, |cluster| Ok(cluster.runtime.clone()));
        if let Some(max_wait) = package.spec.settings.duration(NETWORK_TIMEOUT, Duration::from_secs(1))? {
            client.set_timeout(max_wait);
        }
        let submitted = unless_interrupted(interrupt, client.submit(package, runtime)).await?;
        let id = submitted.id;
        let done = if submitted.was_found { "its key is that of" } else { "submitted" };
        let link = || format!("tracking URL: {}", super::ui::link_for_stderr(&client.file, Some(id)));
        if !package.spec.attached {
            console.say(&format!("{done} {id}; follow it with `nmhost app wait {id}`"));
            console.say(&link());
            return Ok(writeln!(std::io::stdout(), "{id}")?);
        }
        if local.is_none() {
            console.say(&format!("{done} {id}"));
            console.say(&link());
        }
        let end = async {
            match sql {
                Some(input) => input.run(client, submitted, console, interrupt, &self.ctrl_c).await,
                None => submitted.wait(console, interrupt).await,
            }
        };
        let exit = tokio::select! {
            exit = client.showing_progress(id, console, interrupt, end) => exit?,
            never = client.watch_for_stall(id, console, self.deadline) => match never {},
        };
        if let Some(file) = &self.local.profile {
            match profile::save(client, id, &package.spec.submission.name, file, console).await {
                // The job's own failure matters more.
                Err(error) if !exit.is_success() => console.complain(&format!("{error:#}")),
                saved => saved?,
            }
        }
        of_application(id, exit)?;
        if !self.is_quiet {
            console.say(&format!("{id} succeeded in {}", span(began.elapsed().as_millis() as u64)));
        }
        Ok(())
    }
}

/// The runtime for guests on the submitter's own machine.
fn own_runtime() -> Result<Runtime> {
    start_runtime(user_compile_cache()?, CompileLimits::default(), builtins::hashes())
}

async fn unless_interrupted<T>(
    interrupt: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let interrupted =
        || Err(CommandFailed(Exit::new(Cause::Killed, "interrupted before the application started")).into());
    interrupt.run_until_cancelled(work).await.unwrap_or_else(interrupted)
}
