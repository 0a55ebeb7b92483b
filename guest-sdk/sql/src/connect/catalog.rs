//! `spark.catalog`. Most of it is a statement under another name.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::Ident;

use super::data_types::{columns_of, from_proto};
use super::proto::catalog::CatType;
use super::relations::Planner;
use super::relations::sources::lower_case;
use super::{given, proto, variant_name};
use crate::analysis::Relation;
use crate::catalog::{DEFAULT_DATABASE, Entry};
use crate::commands::{matching, rows};
use crate::error::{Result, bail, refuse};
use crate::names::{CATALOG, GLOBAL_VIEWS, Named};
use crate::syntax::{self, IfExists, Name, Statement, TableClauses};
use crate::types::{self, STRING};

type Row = Vec<Option<String>>;

fn row<const N: usize>(cells: [Option<&str>; N]) -> Row {
    cells.map(|cell| cell.map(String::from)).into()
}

fn value(text: impl ToString, data_type: DataType) -> Result<Relation> {
    rows(&[("value", data_type)], vec![vec![Some(text.to_string())]])
}

fn truth(truth: bool) -> Result<Relation> {
    value(truth, DataType::Boolean)
}

fn name_in(database: &Option<String>, table: &str) -> Result<Name> {
    Ok(database.iter().map(Ident::new).chain(syntax::parse_name(table)?).collect())
}

fn database_name(name: &str) -> Result<Ident> {
    match &syntax::parse_name(name)?[..] {
        [database] => Ok(database.clone()),
        [catalog, database] if catalog.value == CATALOG => Ok(database.clone()),
        _ => bail!("SCHEMA_NOT_FOUND", "there is no database `{name}`"),
    }
}

pub fn answer(planner: &Planner, catalog: &proto::Catalog) -> Result<Relation> {
    use CatType::*;
    let (spark, analyzer) = (planner.spark(), &planner.analyzer);
    let (run, name) = (|statement| spark.execute(analyzer, statement), syntax::parse_name);
    let drop_view = |name: String| truth(spark.drop_temporary_view(&name.to_lowercase()));
    let has_function = |name: &str| spark.all_function_names().contains(&name.to_lowercase());
    match given(&catalog.cat_type, "question")? {
        CurrentCatalog(_) => value(CATALOG, STRING),
        SetCurrentCatalog(it) if it.catalog_name == CATALOG => rows(&[], Vec::new()),
        SetCurrentCatalog(it) => {
            bail!("CATALOG_NOT_FOUND", "there is no catalog `{}`, only {CATALOG}", it.catalog_name)
        }
        ListCatalogs(it) => {
            let names = matching(vec![CATALOG.into()], it.pattern.clone());
            rows(
                &[("name", STRING), ("description", STRING)],
                names.iter().map(|name| row([Some(name), None])).collect(),
            )
        }

        CurrentDatabase(_) => value(&analyzer.database, STRING),
        SetCurrentDatabase(it) => run(Statement::Use(database_name(&it.db_name)?)),
        ListDatabases(it) => databases(planner, matching(spark.catalog().databases()?, it.pattern.clone())),
        GetDatabase(it) => {
            let name = database_name(&it.db_name)?.value.to_lowercase();
            spark.catalog().require_database(&name).and_then(|()| databases(planner, vec![name]))
        }
        DatabaseExists(it) => {
            truth(spark.catalog().has_database(&database_name(&it.db_name)?.value.to_lowercase())?)
        }
        CreateDatabase(it) if !it.properties.is_empty() => refuse!("a database with properties"),
        CreateDatabase(it) => {
            let if_exists = if it.if_not_exists { IfExists::Skip } else { IfExists::Fail };
            run(Statement::CreateDatabase { name: database_name(&it.db_name)?, if_exists })
        }
        DropDatabase(it) => run(Statement::DropDatabase {
            name: database_name(&it.db_name)?,
            may_be_missing: it.if_exists,
            cascades: it.cascade,
        }),

        ListTables(it) => tables(planner, all_tables(planner, &it.db_name, &it.pattern)?),
        ListViews(it) => {
            let all = all_tables(planner, &it.db_name, &it.pattern)?.into_iter();
            tables(planner, all.filter(|it| !matches!(it, Named::Lasting(_, Entry::Table(_)))).collect())
        }
        GetTable(it) => {
            tables(planner, vec![spark.require(analyzer, &name_in(&it.db_name, &it.table_name)?)?])
        }
        TableExists(it) => truth(spark.find(analyzer, &name_in(&it.db_name, &it.table_name)?)?.is_some()),
        ListColumns(it) => columns(planner, &name_in(&it.db_name, &it.table_name)?),
        ListPartitions(it) => run(Statement::ShowPartitions(name(&it.table_name)?)),
        GetCreateTableString(it) if !it.as_serde => run(Statement::ShowCreateTable(name(&it.table_name)?)),
        CreateTable(it) => create(planner, &it.table_name, &it.source, &it.path, &it.schema, &it.options),
        CreateExternalTable(it) => {
            create(planner, &it.table_name, &it.source, &it.path, &it.schema, &it.options)
        }
        DropTable(it) => {
            run(Statement::Drop { name: name(&it.table_name)?, is_view: false, may_be_missing: it.if_exists })
        }
        DropView(it) => {
            run(Statement::Drop { name: name(&it.view_name)?, is_view: true, may_be_missing: it.if_exists })
        }
        TruncateTable(it) => run(Statement::Truncate(name(&it.table_name)?)),
        DropTempView(it) => drop_view(it.view_name.clone()),
        DropGlobalTempView(it) => drop_view(format!("{GLOBAL_VIEWS}.{}", it.view_name)),

        IsCached(it) => {
            let key = spark.require(analyzer, &name(&it.table_name)?)?.cache_key();
            truth(key.is_some_and(|key| spark.0.caches.borrow().contains_key(&key)))
        }
        CacheTable(it) => run(Statement::Cache { name: name(&it.table_name)?, is_lazy: true, query: None }),
        UncacheTable(it) => {
            run(Statement::Uncache { name: Some(name(&it.table_name)?), may_be_missing: false })
        }
        ClearCache(_) => run(Statement::Uncache { name: None, may_be_missing: true }),
        RefreshTable(proto::RefreshTable { table_name })
        | RecoverPartitions(proto::RecoverPartitions { table_name }) => {
            run(Statement::Refresh(name(table_name)?))
        }
        RefreshByPath(_) => {
            spark.invalidate_caches();
            rows(&[], Vec::new())
        }

        ListFunctions(it) => functions(matching(spark.all_function_names(), it.pattern.clone())),
        GetFunction(it) if has_function(&it.function_name) => functions(vec![it.function_name.clone()]),
        GetFunction(it) => bail!("UNRESOLVED_ROUTINE", "there is no function `{}`", it.function_name),
        FunctionExists(it) => truth(has_function(&it.function_name)),
        other => refuse!("the catalog's {}", variant_name(other)),
    }
}

fn databases(planner: &Planner, names: Vec<String>) -> Result<Relation> {
    let warehouse = &planner.spark().settings().warehouse;
    let scheme = if warehouse.starts_with('/') { "file:" } else { "" };
    let of = |name: &String| match &**name {
        DEFAULT_DATABASE => {
            row([Some(name), Some(CATALOG), Some("default database"), Some(&format!("{scheme}{warehouse}"))])
        }
        _ => row([Some(name), Some(CATALOG), Some(""), Some(&format!("{scheme}{warehouse}/{name}.db"))]),
    };
    rows(
        &["name", "catalog", "description", "locationUri"].map(|name| (name, STRING)),
        names.iter().map(of).collect(),
    )
}

fn all_tables(planner: &Planner, database: &Option<String>, pattern: &Option<String>) -> Result<Vec<Named>> {
    let (spark, analyzer) = (planner.spark(), &planner.analyzer);
    let database = database.as_deref().map_or(Ok(analyzer.database.clone()), |name| {
        database_name(name).map(|it| it.value.to_lowercase())
    })?;
    spark.catalog().require_database(&database)?;
    let lasting =
        matching(spark.catalog().tables(&database)?.into_iter().map(|it| it.0).collect(), pattern.clone());
    let temporary = matching(spark.local_view_names(), pattern.clone());
    let names = lasting
        .iter()
        .map(|name| vec![Ident::new(&database), Ident::new(name)])
        .chain(temporary.iter().map(|name| vec![Ident::new(name)]));
    names.map(|name| spark.require(analyzer, &name)).collect()
}

fn tables(planner: &Planner, all: Vec<Named>) -> Result<Relation> {
    let of = |named: &Named| match named {
        Named::Lasting(name, entry) => {
            let kind = match entry {
                Entry::Table(table) => table.location.as_ref().map_or("MANAGED", |_| "EXTERNAL"),
                _ => "VIEW",
            };
            Ok(row([Some(&name.table), Some(CATALOG), Some(&name.database), Some(kind)]))
        }
        Named::Temporary(name, _) => Ok(row([Some(name), None, None, Some("TEMPORARY")])),
        Named::Path(source) => bail!("TABLE_OR_VIEW_NOT_FOUND", "{} is a path, and no table", source.path),
    };
    let texts = rows(
        &["name", "catalog", "database", "kind"].map(|name| (name, STRING)),
        all.iter().map(of).collect::<Result<_>>()?,
    )?;
    planner.query(
        "SELECT c0, c1, array_compact(array(c2)), string(NULL), c3, c3 = 'TEMPORARY' FROM t",
        &texts,
        &[],
    )
}

fn columns(planner: &Planner, name: &Name) -> Result<Relation> {
    let named = planner.spark().require(&planner.analyzer, name)?;
    let keys = planner.spark().source(&named)?.and_then(|source| source.partition_by).unwrap_or_default();
    let relation = planner.spark().uncached(&planner.analyzer, named)?;
    let of = |it: &crate::analysis::Attribute| {
        let (data_type, is_key) = (types::name(&it.data_type), keys.contains(&it.name).to_string());
        row([
            Some(&it.name),
            None,
            Some(&data_type),
            Some("true"),
            Some(&is_key),
            Some("false"),
            Some("false"),
        ])
    };
    let texts = ["name", "description", "dataType"].map(|name| (name, STRING));
    let flags = ["nullable", "isPartition", "isBucket", "isCluster"].map(|name| (name, DataType::Boolean));
    rows(&[&texts[..], &flags].concat(), relation.visible().map(of).collect())
}

fn functions(names: Vec<String>) -> Result<Relation> {
    let texts = ["name", "catalog", "namespace", "description", "className"].map(|name| (name, STRING));
    let of = |name: &String| row([Some(name), None, None, None, None, Some("true")]);
    rows(&[&texts[..], &[("isTemporary", DataType::Boolean)]].concat(), names.iter().map(of).collect())
}

fn create(
    planner: &Planner,
    name: &str,
    format: &Option<String>,
    path: &Option<String>,
    schema: &Option<proto::DataType>,
    options: &syntax::Options,
) -> Result<Relation> {
    let mut clauses =
        TableClauses { format: format.clone(), options: lower_case(options), ..TableClauses::default() };
    clauses.options.extend(path.clone().map(|path| ("path".into(), path)));
    if let Some(DataType::Struct(fields)) = schema.as_ref().map(from_proto).transpose()? {
        clauses.columns = columns_of(&fields)?;
    }
    let name = syntax::parse_name(name)?;
    planner.spark().create_table_of(&name, IfExists::Fail, clauses, None, None)?;
    planner.analyzer.table(&name)
}
