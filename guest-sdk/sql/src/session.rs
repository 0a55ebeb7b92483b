//! [`SparkSession`]: the settings, views, caches and functions of one user of SQL.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::execution::SessionState;
use nmhost_protocol::events::{Event, QueryStage};
use nmhost_sdk::{SparkContext, engine};

use crate::analysis::{Analyzer, Relation};
use crate::catalog::{Catalog, DEFAULT_DATABASE};
use crate::error::{Result, excerpt};
use crate::execution::{self, Execution, Sizing};
use crate::expressions::rows::RowFunction;
use crate::expressions::{Binder, Typed};
use crate::names::{CacheKey, TemporaryView};
use crate::settings::Settings;
use crate::tables::{FileContext, FileFacts, FileTable, Source};
use crate::{DataFrame, syntax};

/// The event log's records are small, so it gets only so much of a statement's text and of its plan.
const MAX_LOGGED_TEXT: usize = 64 << 10;
const MAX_LOGGED_OPERATORS: usize = 600;

type Function = Rc<dyn Fn(&Binder, Vec<Typed>) -> Result<Typed>>;

/// Runs SQL on the cluster. Cloning one is cheap, and gives the same session.
#[derive(Clone)]
pub struct SparkSession(pub(crate) Rc<State>);

pub(crate) struct State {
    sc: SparkContext,
    planner: Arc<SessionState>,
    catalog: Catalog,
    pub settings: RefCell<Arc<Settings>>,
    pub database: RefCell<String>,
    /// The temporary ones, by their names in lower case. A global one's name is `global_temp.name`.
    pub views: RefCell<BTreeMap<String, TemporaryView>>,
    /// The tables that are to be cached, with their rows once those have been computed.
    pub caches: RefCell<BTreeMap<CacheKey, Option<Relation>>>,
    /// The columns of the tables that have been used, for a prompt to complete.
    pub columns_seen: RefCell<std::collections::BTreeSet<String>>,
    functions: RefCell<BTreeMap<String, Function>>,
    facts: FileFacts,
    queries: Cell<u32>,
    /// The stages of the statement that is running, if one is.
    running: RefCell<Option<Vec<QueryStage>>>,
}

impl SparkSession {
    /// Starts a session, with the `spark.sql` settings that the job was given. It makes the job's [`SparkContext`] if
    /// there is none yet.
    pub fn new() -> Result<Self> {
        let sc = SparkContext::new()?;
        let settings = Settings::of_job(&sc)?;
        Ok(Self(Rc::new(State {
            catalog: Catalog::new(&settings.warehouse, sc.application_id()),
            sc,
            planner: Arc::new(execution::planner()),
            settings: RefCell::new(Arc::new(settings)),
            database: RefCell::new(DEFAULT_DATABASE.into()),
            views: RefCell::default(),
            caches: RefCell::default(),
            columns_seen: RefCell::default(),
            functions: RefCell::default(),
            facts: FileFacts::default(),
            queries: Cell::new(0),
            running: RefCell::default(),
        })))
    }

    /// The context for RDDs, which shares the session's executors.
    pub fn spark_context(&self) -> &SparkContext {
        &self.0.sc
    }

    /// Takes one statement. A query is checked now, and runs when its rows are asked for. Any other statement runs now.
    pub fn sql(&self, statement: &str) -> Result<DataFrame> {
        let relation = match syntax::parse_statement(statement)? {
            syntax::Statement::Query(query) => self.analyzer().query(&query)?,
            command => self.logged(statement, || self.execute(&self.analyzer(), command))?,
        };
        Ok(DataFrame::new(self, relation, statement))
    }

    /// A table or a view, such as `sales.orders`, or files, such as ``parquet.`lake/events` ``.
    pub fn table(&self, name: &str) -> Result<DataFrame> {
        Ok(DataFrame::new(self, self.analyzer().table(&syntax::parse_name(name)?)?, name))
    }

    /// Makes a closure a SQL function. It runs in tasks, on their copy of all that it has captured.
    ///
    /// It may take up to six of `bool`, `i8` to `i64`, `f32`, `f64`, `&str`, `String` and `&[u8]`. A null gives null without a
    /// call, unless the parameter is an `Option`. It may give one of those that it owns, a `Vec<String>`, an `Option` for null,
    /// or a `Result` to fail the query.
    pub fn register_function<S: 'static, F: RowFunction<S>>(&self, name: &str, function: F) {
        static COUNT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        // Two closures that have had one name must not count as one function.
        let (label, function) = (
            format!("{name}#{}", COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)),
            Arc::new(function),
        );
        let name = name.to_lowercase();
        let own = name.clone();
        let call = move |binder: &Binder, args: Vec<Typed>| {
            let column = format!("{own}({})", crate::expressions::names(&args));
            let (kernel, args) = binder.row_kernel(&own, args, function.clone())?;
            Ok(kernel.labelled(&label).unfolded().call(args).named(column))
        };
        self.0.functions.borrow_mut().insert(name, Rc::new(call));
    }

    pub(crate) fn call_function(&self, binder: &Binder, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        match (self.0.functions.borrow().get(name), name, args) {
            (Some(function), ..) => function(binder, args.into()).map(Some),
            (_, "current_database" | "current_schema", []) => {
                Ok(Some(Typed::literal(self.0.database.borrow().as_str()).named("current_schema()")))
            }
            (_, "current_timezone", []) => {
                Ok(Some(Typed::literal(self.settings().zone_name()).named("current_timezone()")))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn function_names(&self) -> Vec<String> {
        let own = ["current_database", "current_schema", "current_timezone", "grouping", "grouping_id"]
            .map(String::from);
        self.0.functions.borrow().keys().cloned().chain(own).collect()
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.0.settings.borrow().clone()
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    pub(crate) fn sizing(&self) -> Sizing {
        Sizing::new(&self.0.sc, &self.settings())
    }

    pub(crate) fn analyzer(&self) -> Analyzer<'_> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        Analyzer::new(self, Binder { zone: self.settings().zone, now }, self.0.database.borrow().clone())
    }

    pub(crate) fn open_files(&self, binder: Binder, source: Source) -> Result<FileTable> {
        let (sc, facts) = (self.0.sc.clone(), self.0.facts.clone());
        FileTable::open(FileContext { sc, sizing: self.sizing(), binder, facts }, source)
    }

    /// Runs a statement or an action, with the records that give it a page in the UI. One within another is part of that.
    pub(crate) fn logged<T>(&self, text: &str, run: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.0.running.borrow().is_some() {
            return run();
        }
        let query = self.0.queries.replace(self.0.queries.get() + 1) + 1;
        engine::record(Event::QueryStarted { query, text: excerpt(text.trim(), MAX_LOGGED_TEXT) })?;
        self.0.running.replace(Some(Vec::new()));
        let result = run();
        let (mut stages, mut room) = (self.0.running.take().unwrap_or_default(), MAX_LOGGED_OPERATORS);
        stages.truncate(MAX_LOGGED_OPERATORS);
        for stage in &mut stages {
            stage.operators.truncate(room);
            room -= stage.operators.len();
        }
        let failure = result.as_ref().err().map(|error| excerpt(&error.to_string(), MAX_LOGGED_TEXT / 4));
        let recorded = engine::record(Event::QueryEnded { query, failure, stages })
            .and_then(|()| engine::await_records());
        result.and_then(|value| Ok(recorded.map(|()| value)?))
    }

    /// Runs some stages of the current statement, and gives them too.
    pub(crate) fn with_stages<T>(
        &self,
        only_plans: bool,
        run: impl FnOnce(&Execution) -> Result<T>,
    ) -> Result<(T, Vec<QueryStage>)> {
        let earlier = self.0.running.borrow().as_ref().map_or(0, Vec::len);
        let name = format!("query {}", self.0.queries.get());
        let execution =
            Execution::new(&self.0.sc, &self.0.planner, &self.settings(), name, earlier, only_plans);
        let (result, stages) = (run(&execution), execution.report());
        if let Some(all) = self.0.running.borrow_mut().as_mut().filter(|_| !only_plans) {
            all.extend_from_slice(&stages);
        }
        Ok((result?, stages))
    }

    pub(crate) fn run<T>(&self, run: impl FnOnce(&Execution) -> Result<T>) -> Result<T> {
        self.with_stages(false, run).map(|(result, _)| result)
    }
}

impl std::fmt::Debug for SparkSession {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("SparkSession")
            .field("application", &self.0.sc.application_id())
            .finish_non_exhaustive()
    }
}
